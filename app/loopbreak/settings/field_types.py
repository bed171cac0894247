"""Types of settings that check their value. No error quotes the value, since it may be a secret."""

from __future__ import annotations

import json
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    GetCoreSchemaHandler,
    PlainValidator,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import CoreSchema, core_schema


class Partial:
    """Marks a table that `model` checks, and that keeps only the keys that were given.

    Such a table lies on top of other settings, which the model's defaults would hide.
    """

    def __init__(self, model: type[BaseModel]) -> None:
        self.model = model

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_before_validator_function(self._given, handler(source))

    def _given(self, table: object) -> dict[str, Any]:
        return self.model.model_validate(table).model_dump(exclude_unset=True, by_alias=True)


def _matching(pattern: str, problem: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        if not re.fullmatch(pattern, value if isinstance(value, str) else value.get_secret_value()):
            raise ValueError(problem)
        return value

    return AfterValidator(check)


def _bool_or_auto(value: object) -> bool | Literal["auto"]:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError("must be true, false or auto") from None


def _http_url(url: str) -> str:
    """Pydantic's HttpUrl would rewrite the URL, and accept `http:///v1` as the host `v1`."""
    try:
        parts = urlsplit(url)
        host, _ = parts.hostname, parts.port
    except ValueError:
        raise ValueError("the URL's host or port is not valid") from None
    if parts.scheme not in ("http", "https") or not host:
        raise ValueError("expected a URL that starts with http:// or https:// and names a host")
    if "@" in parts.netloc:
        raise ValueError("the URL must not hold a user name or password")
    if "#" in url:
        raise ValueError("the URL must not have a #fragment")
    if " " in url or not url.isprintable():
        raise ValueError("the URL must not hold spaces or control characters")
    return url


def _store_address(store: str) -> str:
    scheme, is_url, _ = store.partition("://")
    if is_url and scheme not in ("redis", "rediss"):
        raise ValueError("expected a SQLite file's path, or a redis:// or rediss:// URL")
    try:
        _ = is_url and urlsplit(store).port
    except ValueError:
        raise ValueError("the URL's host or port is not valid; percent-encode a password") from None
    return store


def _json_values(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(fields, allow_nan=False)
    except (TypeError, ValueError, RecursionError):
        raise ValueError("request fields must be JSON values") from None
    return fields


BaseUrl = Annotated[str, AfterValidator(_http_url)]
WebhookUrl = Annotated[str, AfterValidator(lambda url: url and _http_url(url))]
StoreAddress = Annotated[str, AfterValidator(_store_address)]
RequestFields = Annotated[dict[str, Any], AfterValidator(_json_values)]
"""The upstream's keys, not ours. They keep their spelling, and a later table replaces an earlier one."""
HeaderName = Annotated[
    str, _matching(r"(?a)[\w!#$%&'*+.^`|~-]*", "expected a header's name alone, such as x-api-key")
]
HeaderSecret = Annotated[
    SecretStr, _matching(r"[!-~]([ -~]*[!-~])?", "must be one line of ASCII text, and not empty")
]
SigningKey = Annotated[SecretStr, _matching(r"(?s).+", "must not be empty")]
UpstreamName = Annotated[
    str,
    _matching(r"[a-z0-9][a-z0-9_-]{0,63}", "a name has only letters, digits, '-' and '_'"),
    _matching(r"(?!default$).*", "'default' is the name of `upstream`; choose another"),
]
BoolOrAuto = Annotated[bool | Literal["auto"], PlainValidator(_bool_or_auto)]
