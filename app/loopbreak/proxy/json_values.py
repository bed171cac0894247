"""Counts a body's JSON values without parsing it. Parsed, a small value takes many times its bytes."""

from __future__ import annotations

OBJECT = 10
"""The values that an object counts as. It may be a message, each of which is analysed."""
_STEP = 1 << 18


def count_values(body: bytes, enough: int) -> int:
    """Returns about how many values the body has, and stops counting once that is more than `enough`."""
    count, in_string, carried = 0, False, b""
    for start in range(0, len(body), _STEP):
        chunk = (carried + body[start : start + _STEP]).replace(b"\\\\", b"")
        carried = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.replace(b'\\"', b"").split(b'"')
        syntax = b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        count += syntax.count(b",") + syntax.count(b"[") + OBJECT * syntax.count(b"{")
        if count > enough:
            break
    return count
