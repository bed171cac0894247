"""Counting and tracking that history rules build on. They know no rule."""
