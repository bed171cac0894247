"""The checks of `loopbreak doctor`."""
