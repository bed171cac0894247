"""Every dialect, and which one a path speaks."""

from __future__ import annotations

from loopbreak.dialects.base import Dialect
from loopbreak.dialects.chat import Chat
from loopbreak.dialects.completions import Completions
from loopbreak.dialects.gemini import Gemini
from loopbreak.dialects.messages import Messages
from loopbreak.dialects.ollama import OllamaChat, OllamaGenerate
from loopbreak.dialects.responses import Responses

# Chat comes before Completions, whose path is the end of Chat's.
DIALECTS: dict[str, Dialect] = {
    dialect.name: dialect
    for dialect in (Chat(), Completions(), Responses(), Messages(), OllamaChat(), OllamaGenerate(), Gemini())
}


def dialect_for(path: str) -> tuple[Dialect, bool] | None:
    """Returns the dialect of a POST to this path, and whether the route makes a reply or only counts."""
    path = path.rstrip("/")
    if "/threads/" in path:  # The Assistants API has a `/messages` of its own.
        return None
    for dialect in DIALECTS.values():
        if path.endswith((dialect.path, dialect.stream_path or dialect.path)):
            return dialect, True
        if path.endswith(dialect.counting_paths):
            return dialect, False
    return None
