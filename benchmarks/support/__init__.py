"""The relays and the traffic that several benchmarks use."""
