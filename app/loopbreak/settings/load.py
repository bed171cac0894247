"""Loading the settings, and naming the source of a mistake."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loopbreak.settings.assignments import parse_assignments
from loopbreak.settings.errors import SettingError, SettingKey
from loopbreak.settings.files import read_toml
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.settings.sources import PREFIX, PresetSource, TableSource, VariableSource
from loopbreak_detectors import ConfigError

__all__ = ["load_settings", "parse_assignments"]


def load_settings(
    flags: Mapping[str, Any] | None = None,
    config: Path | None = None,
    environ: Mapping[str, str] | None = None,
) -> Settings:
    """The checked settings. `flags` is a nested table, in which None means not given.

    Raises ConfigError, which names the key and where it came from.
    """
    environ = os.environ if environ is None else environ
    named = config or environ.get("LOOPBREAK_CONFIG", "").strip()
    path = Path(os.path.expanduser(named))
    given = {key: value for key, value in (flags or {}).items() if value is not None}

    file = TableSource(str(path), read_toml(path) if named else {}, path.absolute().parent)
    variables = VariableSource(environ, below=file.origins)
    command_line = TableSource("the command line", given, Path(), below=file.origins | variables.origins)
    sources = (command_line, variables, file, VariableSource(_defaults(environ)))
    try:
        settings = Settings(sources=(*sources, PresetSource()))
        _check_pem_files(settings)
        Profiles(settings)
    except SettingError as error:
        origins = [each for source in sources for each in source.origins.items()]
        raise ConfigError(f"{error} (from {_origin(error.key, origins)})") from None
    # A secret's file counts only if no source above gives that secret.
    winners = {key: source for source in reversed(sources) for key in source.origins}
    settings._secret_files = {key: each.files[key] for key, each in winners.items() if key in each.files}
    return settings


def _defaults(environ: Mapping[str, str]) -> dict[str, str]:
    """An image or a Compose file sets DEFAULT_LOOPBREAK_*, since LOOPBREAK_* would beat a mounted file."""
    ours = (name for name in environ if name.startswith("DEFAULT_" + PREFIX))
    return {name.removeprefix("DEFAULT_"): environ[name] for name in ours}


def _origin(key: SettingKey, origins: list[tuple[SettingKey, str]]) -> str:
    """The first source that set this key, or else one that set a key beside it, as for a missing key."""
    places = (key[:length] for length in range(len(key), -1, -1))
    return next(origin for place in places for other, origin in origins if other[: len(place)] == place)


def _check_pem_files(settings: Settings) -> None:
    for name in ("ca_file", "tls_cert", "tls_key", "store_ca_file"):
        if (path := getattr(settings, name)) is None:
            continue
        if "-----BEGIN" in str(path):
            raise SettingError((name,), "expected the path of a PEM file, not its content")
        try:
            path.open("rb").close()
        except (OSError, ValueError) as error:
            raise SettingError((name,), f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
