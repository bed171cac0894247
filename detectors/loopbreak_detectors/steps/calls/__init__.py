"""What a tool call does, as far as its text shows."""
