"""How the clients of Vertex AI, Foundry and Bedrock find their server, as far as a run must know."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from loopbreak.proxy.endpoints import VERTEX_HOST

VERTEX = f"https://{VERTEX_HOST}"
AS_GOOGLE = f"/{VERTEX_HOST}"
"""Google's Python SDK forgets its project and location, unless its base URL ends as Google's hosts do."""
GEMINI_SWITCHES = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
GEMINI_NEEDS_ONE = ("GOOGLE_CLOUD_PROJECT", "GOOGLE_API_KEY")
"""Once it has a base URL, that SDK no longer looks for a project in the user's login."""
FOUNDRY_URL, FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE"
UNGUARDED_SWITCHES = tuple(
    f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD")
)
"""A run does not aim Claude Code at these. AWS signs a request's host, so a proxy would break it."""


def switched_on(environ: Mapping[str, str], switches: Iterable[str]) -> str:
    """Returns the first of these variables that is on, if any."""
    return next(
        (name for name in switches if environ.get(name, "").lower() in ("1", "true", "yes", "on")), ""
    )


def foundry_url(environ: Mapping[str, str]) -> dict[str, str]:
    """Returns the variable for the base URL that a Foundry resource's name stands for, if there is one."""
    resource = environ.get(FOUNDRY_RESOURCE)
    return {FOUNDRY_URL: f"https://{resource}.services.ai.azure.com/anthropic"} if resource else {}


def is_googles(url: str) -> bool:
    return (urlsplit(url).hostname or "").endswith(".googleapis.com")


def is_for_vertex(path: str) -> bool:
    """Tells a path of Vertex AI from one of the Gemini API."""
    return "/projects/" in path or "/publishers/" in path or path.startswith("/v1beta1/")
