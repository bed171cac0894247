"""Corpora and recordings, which are not part of the repository."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("SHARED_DIR", ROOT.parent / "shared"))

needs_shared = pytest.mark.needs(
    all(any((SHARED / name).glob("*")) for name in ("corpus", "recordings")),
    "needs the corpora and recordings in ../shared, or in $SHARED_DIR",
)
