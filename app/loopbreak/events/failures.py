"""Faults of our own, which traffic flows past."""

from __future__ import annotations

import logging
import traceback

from loopbreak.events.hub import Hub

log = logging.getLogger("loopbreak")


def report_failure(hub: Hub, place: str, error: Exception) -> None:
    """Counts and logs a fault. The error's own message is left out, since it may quote the traffic."""
    hub.count("internal_errors", place)
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-3))
    log.error("internal error (%s), traffic goes on unchecked: %s\n%s", place, type(error).__name__, frames)
