"""The APIs that have turns, and marks that run a test in each, streamed and not."""

import pytest

from tests.support.formats import chat, gemini, messages, ollama, responses

APIS = {"chat": chat, "messages": messages, "responses": responses, "ollama": ollama, "gemini": gemini}
each_api = pytest.mark.parametrize("api", APIS.values(), ids=list(APIS))
both_forms = pytest.mark.parametrize("stream", [True, False], ids=["streamed", "whole"])
