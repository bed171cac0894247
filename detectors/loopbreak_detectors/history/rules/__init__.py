"""The history rules, one file each."""
