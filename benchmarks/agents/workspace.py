"""Real tools on a scratch folder and an SQLite database."""

from __future__ import annotations

import contextlib
import sqlite3
from pathlib import Path


class Folder:
    def __init__(self, root: Path, files: dict[str, str]) -> None:
        self.root = root.resolve()
        self.actions: list[str] = []
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)

    def text(self, name: str) -> str:
        return path.read_text() if (path := self.root / name).is_file() else ""

    def read_file(self, path: str) -> str:
        """Read a file."""
        return self._inside(path).read_text()

    def list_files(self) -> str:
        """List all files."""
        return "\n".join(self._names())

    def list_dir(self, path: str) -> str:
        """List a directory. The top one is '.'."""
        return "\n".join(sorted(each.name + "/" * each.is_dir() for each in self._inside(path).iterdir()))

    def grep(self, text: str) -> str:
        """Find the lines that hold a text, in all files."""
        lines = [f"{name}: {line}" for name in self._names() for line in self.text(name).splitlines()]
        return "\n".join(line for line in lines if text.lower() in line.lower()) or "No matches."

    def write_file(self, path: str, text: str) -> str:
        """Write a file."""
        return f"Wrote {self._inside(path).write_text(text)} characters."

    def append_line(self, path: str, line: str) -> str:
        """Add a line to a file."""
        with self._inside(path).open("a") as file:
            print(line, file=file)
        self.actions.append(f"{path}: {line}")
        return ""

    def make_dir(self, path: str) -> str:
        """Create a directory."""
        self._inside(path).mkdir(parents=True, exist_ok=True)
        return "Created."

    def _names(self) -> list[str]:
        return sorted(str(each.relative_to(self.root)) for each in self.root.rglob("*") if each.is_file())

    def _inside(self, name: str) -> Path:
        if not (path := (self.root / name.lstrip("/")).resolve()).is_relative_to(self.root):
            raise PermissionError(13, "Permission denied")
        return path


class Database:
    def __init__(self, folder: Path, script: str) -> None:
        self._path = folder / "data.db"
        self.actions: list[str] = []
        with contextlib.closing(sqlite3.connect(self._path)) as connection:
            connection.executescript(script)

    def run_sql(self, query: str) -> str:
        """Run one SQLite statement."""
        with contextlib.closing(sqlite3.connect(self._path)) as connection, connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # The model stays in this file.
            rows = connection.execute(query).fetchall()
            self.actions += ["change"] * connection.total_changes
        return str(rows)

    def list_tables(self) -> str:
        """List the tables."""
        return self.run_sql("SELECT name FROM sqlite_master")

    def show_schema(self) -> str:
        """Show the tables and their columns."""
        return self.run_sql("SELECT sql FROM sqlite_master")
