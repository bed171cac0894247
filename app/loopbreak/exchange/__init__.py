"""One client request as a state machine. Synchronous: inputs in, commands out."""
