"""Every decision: from a detection, the state of a request and the time to an action. No I/O."""
