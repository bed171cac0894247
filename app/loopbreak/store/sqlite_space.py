"""Keeps the SQLite file within its bound, and returns the space that it no longer needs."""

from __future__ import annotations

import contextlib
import sqlite3
import time
from pathlib import Path

from loopbreak.store.base import TEXT_SPACES

SWEEP_ROWS = 500
_PAGES_A_STEP = 1000
_LEAST_FREE_PAGES = 64


def sweep(db: sqlite3.Connection, bound: int) -> int:
    """Deletes some expired rows or, past the bound, some of the oldest text. Returns how many."""
    expired = sum(
        db.execute(
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE expires <= ? LIMIT ?)",
            (time.time(), SWEEP_ROWS),
        ).rowcount
        for table in ("entries", "records")
    )
    excess = (_pragma(db, "page_count") - _pragma(db, "freelist_count")) * _pragma(db, "page_size") - bound
    if expired or excess <= 0:
        return expired
    is_text = " OR ".join("instr(space, ?) = 1" for _ in TEXT_SPACES)
    query = f"SELECT rowid, length(key) + length(value) FROM entries WHERE {is_text} ORDER BY expires LIMIT ?"
    oldest = []
    for row, size in db.execute(query, (*TEXT_SPACES, SWEEP_ROWS)).fetchall():
        oldest.append((row,))
        if (excess := excess - size) <= 0:
            break
    db.executemany("DELETE FROM entries WHERE rowid = ?", oldest)
    return len(oldest)


def shrink_file(path: Path) -> None:
    """Shrinks the file, on a connection of its own, since this may take longer than a call may."""
    address = path.absolute().as_uri() + "?mode=rw"
    with (
        contextlib.suppress(sqlite3.Error),  # The next sweep tries again.
        contextlib.closing(sqlite3.connect(address, uri=True, isolation_level=None)) as db,
    ):
        if (free := _pragma(db, "freelist_count")) < _LEAST_FREE_PAGES:
            return
        if _pragma(db, "auto_vacuum"):
            for _ in range(0, free, _PAGES_A_STEP):
                db.executescript(f"PRAGMA incremental_vacuum({_PAGES_A_STEP})")
                time.sleep(0.02)  # SQLite's lock is not fair, and requests must get their turn.
        elif free > _pragma(db, "page_count") // 2:
            # A file that was made without this setting must be rewritten once, and takes no write meanwhile.
            db.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
        db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _pragma(db: sqlite3.Connection, name: str) -> int:
    return int(db.execute(f"PRAGMA {name}").fetchone()[0])
