"""A small real model, its servers, and the checks of its answers."""
