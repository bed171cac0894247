"""Finding the request that a saved reply answers, in the files beside it."""

from __future__ import annotations

import contextlib
import functools
import json
from pathlib import Path

from loopbreak.cli.offline import bodies
from loopbreak.cli.offline.files import STDIN, read_lines, unpacked_name, whole
from loopbreak.dialects.base import Json, Request
from loopbreak.dialects.wire import as_object

_UNREADABLE = (OSError, ValueError, RecursionError)


def request_beside(path: Path, batch_id: object = None) -> Request | None:
    """Returns the request in NAME.request.json, or the one with this `custom_id` in a batch's input file."""
    if path == STDIN:
        return None
    with contextlib.suppress(*_UNREADABLE):
        if batch_id is None:
            beside = path.with_name(f"{unpacked_name(path).stem}.request.json")
            return bodies.request_of(as_object(json.loads(whole(read_lines(beside)))))
        if body := _batch_inputs(path.absolute().parent).get(str(batch_id)):
            return bodies.request_of(body)
    return None


@functools.lru_cache(maxsize=1)
def _batch_inputs(folder: Path) -> dict[str, Json]:
    """Returns a folder's batch requests by id. An id that stands for two different requests has none."""
    found: dict[str, Json] = {}
    for path in filter(Path.is_file, folder.glob("*.jsonl*")):
        with contextlib.suppress(*_UNREADABLE):
            for entry in (as_object(json.loads(line)) for _, line in read_lines(path) if line.strip()):
                if not (body := as_object(entry.get("body"))):
                    break
                id = str(entry.get("custom_id"))
                found[id] = body if found.get(id, body) == body else {}
    return found
