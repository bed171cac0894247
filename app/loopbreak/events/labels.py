"""A bound on the names that callers choose, so that counting by them takes bounded room."""

from __future__ import annotations


def bounded_label(name: str, seen: set[str], most: int) -> str:
    """The first `most` names are added to `seen` and told apart. Later ones are all `other`."""
    if len(seen) < most:
        seen.add(name)
    return name if name in seen else "other"
