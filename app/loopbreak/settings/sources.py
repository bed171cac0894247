"""The sources that pydantic-settings merges. Each puts its keys in our spelling and knows who set them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from pydantic_settings import EnvSettingsSource, InitSettingsSource

from loopbreak.settings.assignments import assign
from loopbreak.settings.errors import SettingError, SettingKey
from loopbreak.settings.keys import FILE_SUFFIX, REQUEST_FIELDS, UnknownKey, keys_of, type_at
from loopbreak.settings.model import Settings
from loopbreak.settings.presets import preset
from loopbreak.settings.secret_files import SecretFile
from loopbreak.settings.tables import FlatTable, flatten, nest, with_names_of
from loopbreak_detectors import ConfigError

PREFIX = "LOOPBREAK_"
_NOT_SETTINGS = ("CONFIG", "URL")
# What Kubernetes and Docker links inject for a service named loopbreak, or loopbreak-anything.
_INJECTED = re.compile(
    r"(\w+_)?(SERVICE_HOST=|SERVICE_PORT(_\w+)?=|PORT_\d+_(TCP|UDP|SCTP)\w*=|PORT=(tcp|udp|sctp)://|NAME=/)"
    r"|([A-Z0-9]+_)*ENV_\w+="
)


class _FromFile(NamedTuple):
    value: Any
    file: SecretFile


class TableSource(InitSettingsSource):
    """The flags, or the file. Paths start at `folder`, and names take the spelling that they have `below`."""

    def __init__(
        self, origin: str, table: Mapping[str, Any], folder: Path, below: Iterable[SettingKey] = ()
    ) -> None:
        try:
            flat = _resolve(with_names_of(_tree(below), flatten(Settings, table)), folder)
        except ConfigError as error:
            raise ConfigError(f"{error} (from {origin})") from None
        self.origins, self.files = dict.fromkeys(flat, origin), _take_files(flat)
        # The library merges dicts key by key, and replaces any other mapping whole.
        whole = {key: MappingProxyType(flat[key]) for key in flat if type_at(Settings, key) == REQUEST_FIELDS}
        super().__init__(Settings, nest(flat | whole))


class VariableSource(EnvSettingsSource):
    """LOOPBREAK_* variables. The library alone would pass over a misspelled one in silence."""

    def __init__(self, environ: Mapping[str, str], below: Iterable[SettingKey] = ()) -> None:
        # A tool's name may hold `__`, so the library gets each key with a separator that no name has.
        super().__init__(Settings, case_sensitive=True, env_nested_delimiter="\0")
        self.origins: dict[SettingKey, str] = {}
        self.files: dict[SettingKey, SecretFile] = {}
        values: dict[str, Any] = {}
        ours = {name: text.strip() for name, text in sorted(environ.items()) if _is_setting(name, text)}
        for name, text in ours.items():
            if (file := name + FILE_SUFFIX.upper()) in ours:
                raise ConfigError(f"{name}: is set together with {file}; keep one")
            flat = with_names_of(_tree([*below, *self.origins]), _read_variable(name, text))
            self.files |= _take_files(flat)
            for key, value in flat.items():
                values["\0".join(key)], self.origins[key] = value, name
        self.env_vars = values

    def decode_complex_value(self, field_name: str, field: Any, value: Any) -> Any:
        """JSON is already decoded, since its keys had to be respelled before they were merged."""
        return value


class PresetSource(InitSettingsSource):
    """The preset that any source above it names."""

    def __init__(self) -> None:
        super().__init__(Settings, {})

    def __call__(self) -> dict[str, Any]:
        name = self.current_state.get("preset")
        return preset(name) if name else {}


def variable(key: SettingKey) -> str:
    """The variable that sets a key."""
    return PREFIX + "__".join(key).upper().replace("-", "_")


def _tree(keys: Iterable[SettingKey]) -> dict[str, Any]:
    return nest({key: {} for key in keys})


def _is_setting(name: str, text: str) -> bool:
    rest = name.upper().removeprefix(PREFIX)
    ours = name.upper().startswith(PREFIX) and rest not in _NOT_SETTINGS
    # Compose passes a variable that is not set as an empty one.
    return ours and bool(text.strip()) and not _INJECTED.match(f"{rest}={text}")


def _read_variable(name: str, text: str) -> FlatTable:
    words = [word.lower() if word.isupper() else word for word in name[len(PREFIX) :].split("__")]
    try:
        return _resolve(assign(words, text, "__"), Path())
    except UnknownKey as error:
        nearest = ("config",) if words[0].lower().startswith("conf") else error.nearest
        hint = f"did you mean '{variable(nearest)}'?" if nearest else error.listing
        raise ConfigError(f"{name}: unknown setting; {hint}") from None
    except ConfigError as error:
        raise ConfigError(f"{error} (from {name})") from None


def _resolve(flat: FlatTable, folder: Path) -> FlatTable:
    """Reads secrets from their files, and makes paths start at `folder`."""
    resolved = {}
    for key, value in flat.items():
        secret = (*key[:-1], key[-1].removesuffix(FILE_SUFFIX))
        if secret != key and secret[-1] in keys_of(type_at(Settings, key[:-1])):
            if secret in flat:
                raise SettingError(secret, f"is set together with {key[-1]}; keep one")
            file = SecretFile.named(str(value), folder)
            key, value = secret, _FromFile(file.read(secret), file)
        elif type_at(Settings, key) is Path and isinstance(value, str | Path):
            value = folder / os.path.expanduser(value) if value else None
        elif key == ("store",) and isinstance(value, str | Path) and not re.search("^$|^:|://", str(value)):
            value = str(folder / os.path.expanduser(value))
        resolved[key] = value
    return resolved


def _take_files(flat: FlatTable) -> dict[SettingKey, SecretFile]:
    """Returns the file of each secret that came from one, and leaves only its value in the table."""
    found = {key: each for key, each in flat.items() if isinstance(each, _FromFile)}
    flat |= {key: each.value for key, each in found.items()}
    return {key: each.file for key, each in found.items()}
