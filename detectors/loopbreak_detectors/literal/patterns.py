"""Regular expressions that users give as options."""

from __future__ import annotations

import re
from collections.abc import Sequence


def matches(patterns: Sequence[str], text: str) -> bool:
    return any(re.search(pattern, text) for pattern in patterns)
