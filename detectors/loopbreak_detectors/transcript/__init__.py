"""What a history says: its calls, results, user messages, turns and progress. It knows no rule."""
