"""The benchmark of real agents on a real model, whose command is in `__main__`."""
