"""What the operator changes at run time."""
