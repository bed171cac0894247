"""The scripted upstream's APIs. Each module has PATH, `events`, `whole` and `problem`."""
