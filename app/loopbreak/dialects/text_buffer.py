"""Where a text that arrives in fragments is collected."""

from __future__ import annotations

import sys
from io import StringIO


def text_buffer(text: str = "") -> StringIO:
    """Returns a buffer that begins with this text, leaves line ends alone, and keeps no fragment."""
    buffer = StringIO(newline="")
    if sys.version_info < (3, 12):
        # Until it is first read, it keeps each fragment as an object, which is some 60 bytes for a token.
        buffer.readline()
    buffer.write(text)
    return buffer
