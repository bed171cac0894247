"""The benchmark of recovery with a real model, whose command is in `__main__`."""
