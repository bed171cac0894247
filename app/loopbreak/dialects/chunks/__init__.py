"""Streams whose every chunk is a small whole reply, with no blocks to close: Ollama's and Gemini's."""
