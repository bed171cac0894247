"""Loops inside one reply, found while it streams."""
