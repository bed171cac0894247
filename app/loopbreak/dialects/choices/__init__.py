"""What the APIs share whose streams have choices and no blocks: Chat Completions, Ollama and Gemini."""
