"""Each scorer weighs one kind of evidence that an agent is stuck. None knows another."""
