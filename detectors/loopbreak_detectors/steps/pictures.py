"""Screenshots that look alike get one name. This needs Pillow, without which only equal ones do."""

from __future__ import annotations

import base64
import importlib.util
import io
from collections.abc import Sequence
from typing import NamedTuple

from loopbreak_detectors.message import Message

_AVAILABLE = importlib.util.find_spec("PIL") is not None
_DECODED = 3
"""Pictures decoded for one request. A history that we meet late has only its latest compared."""
_COMPARED = 4
_MOST_PIXELS = 20_000_000
_SIDE = 64
_SHADES = 8
_CHANGED = 0.01
"""The share of a thumbnail that may differ, which is room for a clock and a pointer."""


class _Look(NamedTuple):
    name: str
    thumbnail: bytes
    """That of the first picture with this name, so that a slow change adds up."""


def lend_picture(message: Message, source: str) -> None:
    """Gives the message its only picture, as base64 or a data URL. It is dropped at the first look."""
    if _AVAILABLE:
        message.memo["picture"] = source


def looks_of(messages: Sequence[Message]) -> dict[int, tuple[str, ...]]:
    """By index, the name for each picture that is like an earlier one."""
    pictured = [index for index, message in enumerate(messages) if message.media] if _AVAILABLE else []
    recent: list[_Look] = []
    names: dict[int, tuple[str, ...]] = {}
    for count, index in enumerate(pictured):
        message = messages[index]
        source = message.memo.pop("picture", "")
        if source and count >= len(pictured) - _DECODED and (thumbnail := _thumbnail(source)):
            alike = (look for look in recent[: -_COMPARED - 1 : -1] if _alike(look.thumbnail, thumbnail))
            message.memo["look"] = next(alike, _Look(message.media[0], thumbnail))
        if look := message.memo.get("look"):
            recent.append(look)
            if look.name != message.media[0]:
                names[index] = (look.name,)
    return names


def _thumbnail(source: str) -> bytes:
    from PIL import Image

    try:
        data = io.BytesIO(base64.b64decode(source.rpartition(",")[2]))
        with Image.open(data, formats=("PNG", "JPEG", "WEBP")) as image:
            if image.width * image.height > _MOST_PIXELS:
                return b""
            size = min(image.width, _SIDE), min(image.height, _SIDE)
            return image.convert("L").resize(size, Image.Resampling.BOX).tobytes()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return b""


def _alike(one: bytes, other: bytes) -> bool:
    if len(one) != len(other):
        return False
    return sum(abs(a - b) > _SHADES for a, b in zip(one, other, strict=True)) <= _CHANGED * len(one)
