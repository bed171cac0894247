"""Finding the files under some paths, and reading their lines."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xopen import xopen

from loopbreak.settings.files import encoding_of

LONGEST = 256 << 20
"""Characters in one line, one JSON document or one text file."""
Line = tuple[int, str]
STDIN = Path("-")
_PIECE = 1 << 16
_SAMPLE = 8 << 20
"""Bytes that tell the encoding. A log can be too large to hold in memory."""
_CONTAINERS = {
    "an Inspect log": re.compile(rb"PK\x03\x04.{26}(?:_journal/|samples/[^/]*_epoch_|header\.json)", re.S),
    "a zip archive": re.compile(rb"PK\x03\x04"),
    "a tar archive": re.compile(rb".{257}ustar[\0 ]", re.S),
    "a 7z archive": re.compile(rb"7z\xbc\xaf"),
    "an SQLite database": re.compile(rb"SQLite format 3\0"),
    "a Parquet table": re.compile(rb"PAR1\x15"),
    "an Arrow table": re.compile(rb"ARROW1\0"),
}


class TooLong(OSError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what} is longer than {LONGEST >> 20} MB")


class Container(OSError):
    """The file is an archive or a database, which may hold logs. The message says what it is."""


@dataclass(frozen=True, slots=True)
class File:
    path: Path
    named: bool
    """The user gave this very path, and not its folder."""

    @property
    def suffix(self) -> str:
        return unpacked_name(self.path).suffix.lower()

    @property
    def is_tool_output(self) -> bool:
        """Claude Code and Gemini CLI keep long results beside their sessions. No model wrote them."""
        return not self.named and not {"tool-results", "tool-outputs"}.isdisjoint(self.path.parts[-3:-1])

    @property
    def size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".zst", ".zstd", ".bz2", ".xz") else path


def find_files(paths: Iterable[Path]) -> list[File]:
    """Each file once, in order. Below a folder, names that start with a dot are left out."""
    found: dict[str, File] = {}
    for path in paths:
        is_folder = path != STDIN and os.path.isdir(path)
        for file in _below(path) if is_folder else [File(path, named=True)]:
            key = os.path.realpath(file.path)
            if file.named or key not in found:
                found[key] = file
    return list(found.values())


def _below(folder: Path) -> list[File]:
    files: list[File] = []

    def keep(error: OSError) -> None:
        """A folder that cannot be listed stays in the list, so that opening it names the cause."""
        files.append(File(Path(error.filename), named=True))

    for root, folders, names in os.walk(folder, onerror=keep):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths = (Path(root, name) for name in sorted(names) if not name.startswith("."))
        files += [File(path, named=False) for path in paths if os.path.isfile(path)]
    return files


def read_lines(path: Path, advance: Callable[[int], None] = lambda size: None) -> Iterator[Line]:
    """Numbered lines, unpacked and decoded. Raises OSError or UnicodeError.

    `advance` gets the size of each piece that is read from the disk.
    """
    ahead, pieces = itertools.tee(_unpacked(path, advance))
    sample = _sample(ahead)
    if name := next((name for name, start in _CONTAINERS.items() if start.match(sample)), ""):
        raise Container(name)
    encoding = encoding_of(sample)
    del ahead  # Or `tee` would keep the whole file for it.
    text = io.TextIOWrapper(io.BufferedReader(_Joined(pieces), _PIECE), encoding, errors="replace")
    for number, line in enumerate(iter(lambda: text.readline(LONGEST + 1), ""), 1):
        if len(line) > LONGEST:
            raise TooLong(f"line {number}")
        # Files that were joined with `cat` have a mark at the start of each.
        yield number, line.lstrip("\ufeff")


def _unpacked(path: Path, advance: Callable[[int], None]) -> Iterator[bytes | OSError]:
    """Damage comes as the last piece, so that what an archive holds before it is still read."""
    with contextlib.nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as source:
        try:
            stream: Any = xopen(source, "rb", threads=0)
            # A buffer around an unpacker would drop what it holds when the unpacker fails.
            unpacker = stream.raw if hasattr(getattr(stream, "raw", None), "read1") else stream
            done = 0
            while piece := unpacker.read1(_PIECE):
                yield piece
                if source.seekable():
                    advance(source.tell() - done)
                    done = source.tell()
        except Exception as error:  # Each of xopen's unpackers has errors of its own.
            yield OSError(str(error))


def _sample(pieces: Iterable[bytes | OSError]) -> bytes:
    """The start of a file. It ends on a pair of ASCII bytes, which splits no character in any encoding."""
    data = bytearray()
    for piece in pieces:
        if isinstance(piece, OSError) or len(data) >= _SAMPLE:
            break
        data += piece
    ends = (end for end in range(len(data) // 2 * 2, 0, -2) if data[end - 2 : end].isascii())
    return bytes(data[: next(ends, len(data))])


class _Joined(io.RawIOBase):
    """Pieces as a stream."""

    def __init__(self, pieces: Iterator[bytes | OSError]) -> None:
        self._pieces, self._unread = pieces, b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._unread or next(self._pieces, b"")
        if isinstance(piece, OSError):
            raise piece
        data, self._unread = piece[: len(buffer)], piece[len(buffer) :]
        buffer[: len(data)] = data
        return len(data)


def whole(lines: Iterable[Line]) -> str:
    """The lines as one text. Raises TooLong."""
    text = io.StringIO()
    for _, line in lines:
        text.write(line)
        if text.tell() > LONGEST:
            raise TooLong("the text")
    return text.getvalue()
