"""Loops across the turns of a conversation."""
