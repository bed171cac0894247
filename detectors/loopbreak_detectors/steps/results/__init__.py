"""What a tool's result says."""
