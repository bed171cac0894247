"""Agents' logs: one table of formats, and a small reader for each."""
