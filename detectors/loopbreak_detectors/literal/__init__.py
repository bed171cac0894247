"""The rules of other loop guards, which count as their documentation says. The presets use them."""
