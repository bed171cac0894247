"""Names the likely cause of a 404, where a base URL lacks `/v1` or has it once too often."""

from __future__ import annotations

import logging
import re

from loopbreak.dialects.registry import DIALECTS
from loopbreak.proxy.endpoints import Endpoint, Target
from loopbreak.store.redact import redact

log = logging.getLogger("loopbreak")
_ROUTES = ("/models", *(each.path for each in DIALECTS.values() if each.prefix == "/v1"))
_VERSION = re.compile(r"/v\d")


class MissingVersion:
    """Logs each cause once for each upstream. The upstream's own answer passes as it came."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def not_found(self, target: Target, status: int) -> None:
        if (cause := likely_cause(target.endpoint, target.address)) and cause not in self._said:
            self._said.add(cause)
            # Under `loopbreak run`, a terminal shows only errors.
            log.error("the upstream answered %d. %s `loopbreak doctor` checks that.", status, cause)


def likely_cause(endpoint: Endpoint, address: str) -> str:
    """Returns what may be wrong with the base URLs that led to this address, if anything."""
    path, url = address.partition("?")[0], endpoint.url(b"/")
    base = endpoint.base_path
    stem = base.removesuffix("/v1")
    if path in (f"{base}/v1{route}" for route in _ROUTES) and base != stem:
        return "The path has /v1 twice: take it off the agent's base URL, since its client adds one."
    if path not in (stem + route for route in _ROUTES):
        return ""
    if base != stem:
        return "The path lacks /v1: the agent's base URL, such as OPENAI_BASE_URL, must end in it."
    if _VERSION.search(base):
        return ""
    better = redact(f"{url.scheme}://{url.netloc.decode()}{base}/v1")
    return f"Its URL may lack /v1: use {better} unless only the model's name is wrong."
