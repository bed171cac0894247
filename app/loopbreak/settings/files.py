"""Reading the files that users save, in the encodings that the docs promise."""

from __future__ import annotations

import io
import re
import tomllib
from pathlib import Path
from typing import Any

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


def read_toml(path: Path) -> dict[str, Any]:
    """Raises ConfigError. The TOML source of pydantic-settings reads only UTF-8, and skips a missing file."""
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ConfigError(f"{path}: is nested too deep") from None
    except ValueError as error:
        raise ConfigError(f"{path}: is not valid TOML: {error}{_toml_hint(text, str(error))}") from None


def _toml_hint(text: str, problem: str) -> str:
    """The likely cause. The line itself is never shown, since it may hold a secret."""
    number = re.search(r"at line (\d+)", problem)
    line = text.split("\n")[int(number[1]) - 1 if number else -1]
    if re.search("[“”‘’]", line):
        return "; use straight quotes"
    if re.search("[\u00a0\u200b\u3000\ufeff]", line):
        return "; the line holds an invisible or non-breaking space"
    if re.search(r'"[A-Za-z]:\\', line):
        return "; put a Windows path in 'single quotes'"
    if problem.startswith("Invalid value"):
        return "; text needs quotes, and true and false are lower case"
    return ""
