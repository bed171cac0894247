"""What happened in a history: its calls, results, user messages, and what was new. It knows no rule."""
