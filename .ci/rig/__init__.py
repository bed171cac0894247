"""What tests and benchmarks both need. It imports neither of them, and is not part of the package."""
