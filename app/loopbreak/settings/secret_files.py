"""Secrets that are given as files, and are read again when those change."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import stat
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple, get_origin

from loopbreak.settings.errors import SettingError, SettingKey, dotted
from loopbreak.settings.files import read_text
from loopbreak.settings.keys import FILE_SUFFIX, type_at
from loopbreak.settings.model import Settings
from loopbreak.settings.tables import nest, respell
from loopbreak_detectors import ConfigError

POLL_SECONDS = 1.0
log = logging.getLogger("loopbreak")
_Stamp = tuple[int, ...]


class SecretFile(NamedTuple):
    path: Path
    name: str
    """Messages call the file this."""

    @classmethod
    def named(cls, path: str, folder: Path) -> SecretFile:
        # What does not look like a path may be the secret itself, under the wrong key.
        name = path if re.match(r"[/.~]|[A-Za-z]:\\|.*\.[a-z]{2,5}$", path) else "the file that it names"
        # Links are not resolved, since Kubernetes changes a secret by pointing one elsewhere.
        return cls((folder / os.path.expanduser(path)).absolute(), name)

    def read(self, secret: SettingKey) -> Any:
        """Returns the value that the file gives this setting, which is never empty. Raises SettingError."""
        kind, key = type_at(Settings, secret), (*secret[:-1], secret[-1] + FILE_SUFFIX)
        try:
            text = read_text(self.path, self.name).strip()
        except ConfigError as error:
            raise SettingError(key, str(error)) from None
        if get_origin(kind) is tuple:
            text = re.sub(r"(?m)^[ \t]*#.*$", "", text)
        if not (value := respell(kind, key, text)):
            raise SettingError(key, f"{self.name} is empty")
        return value

    def stamp(self) -> _Stamp | None:
        """Returns what differs after any change, or None for a pipe, which can be read only once."""
        try:
            found = self.path.stat()
        except OSError:
            return ()
        is_file = stat.S_ISREG(found.st_mode)
        return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if is_file else None


class SecretWatcher:
    """This keeps `settings` up to date with their secret files. A file that is of no use changes nothing."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._files: dict[SettingKey, SecretFile] = settings._secret_files
        self._seen = self._stamps()
        self._read: dict[SettingKey, _Stamp] = {}

    async def follow(self, users: Iterable[Callable[[Settings], None]]) -> None:
        """Gives each of `users` the settings after each change. It runs until it is cancelled."""
        while self._files:
            await asyncio.sleep(POLL_SECONDS)
            if await asyncio.to_thread(self.poll):  # A network drive may be slow.
                for use in users:
                    try:
                        use(self.settings)
                    except ConfigError as error:
                        _warn(error)

    def poll(self) -> bool:
        """Tells whether the settings have changed."""
        earlier, self._seen = self._seen, self._stamps()
        # A file may be half written, so it counts once it has stayed the same from one poll to the next.
        settled = {key: stamp for key, stamp in self._seen.items() if earlier.get(key) == stamp}
        if settled.items() <= self._read.items():
            return False
        self._read, before, values = settled, self.settings, {}
        for key in settled:
            try:
                values[key] = self._files[key].read(key)
            except SettingError as error:
                _warn(error)
        try:
            self._take(values)  # A key may have moved from one tenant's file to another's.
        except SettingError:
            for key, value in values.items():  # One bad file must not hold up the others.
                try:
                    self._take({key: value})
                except SettingError as error:
                    _warn(error)
        changed = [dotted(key) for key in values if _at(before, key) != _at(self.settings, key)]
        if changed:
            log.info("read a new value of %s", ", ".join(changed))
        return bool(changed)

    def _stamps(self) -> dict[SettingKey, _Stamp]:
        return {key: stamp for key, file in self._files.items() if (stamp := file.stamp()) is not None}

    def _take(self, values: dict[SettingKey, Any]) -> None:
        given = self.settings.model_dump(exclude_unset=True, by_alias=True)
        self.settings = self.settings.changed(**nest(values, into=given))


def _at(settings: Settings, key: SettingKey) -> Any:
    value: Any = settings
    for name in key:
        value = value[name] if isinstance(value, dict) else getattr(value, name)
    return value


def _warn(error: ConfigError) -> None:
    log.warning("%s; the last good value stays in use", error)
