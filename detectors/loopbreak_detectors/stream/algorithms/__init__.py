"""Ways to find repetition on a tape, each with its options. They know no rule."""
