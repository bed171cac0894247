"""Reading the files that users save, in the encodings that the docs promise."""

from __future__ import annotations

import io
from pathlib import Path

import charset_normalizer

from loopbreak_detectors import ConfigError

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_LARGEST = 16 << 20


def encoding_of(data: bytes) -> str:
    """Raises UnicodeError."""
    # The defaults expect prose. They refuse tokens and looping text as noise, and obey a quoted `charset=`.
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=3, chunk_size=32, preemptive_behaviour=False
    )
    if not matches:
        raise UnicodeError("is not UTF-8, UTF-16 or Windows-1252 text; save it as UTF-8")
    # Where UTF-8 fits it wins, since nearly any bytes are also some Chinese in UTF-16.
    return min(matches, key=lambda match: match.encoding != "utf_8").encoding


def read_text(path: Path, name: str = "") -> str:
    """A small file's text, with LF line ends. Raises ConfigError, which calls the file `name` if given."""
    name = name or str(path)
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST + 1)
    except (OSError, ValueError) as error:
        raise ConfigError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None
    if len(data) > _LARGEST:
        raise ConfigError(f"{name} is larger than {_LARGEST >> 20} MB, too large to hold settings")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding_of(data)).read()
    except UnicodeError as error:
        raise ConfigError(f"{name} {error}") from None
    if "\0" in text:
        raise ConfigError(f"{name} holds binary data, not text")
    return text.lstrip("\ufeff").removesuffix("\x1a")
