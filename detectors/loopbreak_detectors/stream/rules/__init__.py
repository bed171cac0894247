"""The stream rules, one file each."""
