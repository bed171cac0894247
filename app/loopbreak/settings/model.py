"""Every setting, with its default and its meaning."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from loopbreak.settings.errors import SettingError, SettingKey, first_mistake
from loopbreak.settings.field_types import (
    BaseUrl,
    BoolOrAuto,
    HeaderName,
    HeaderSecret,
    Partial,
    RequestFields,
    SigningKey,
    StoreAddress,
    UpstreamName,
    WebhookUrl,
)
from loopbreak.settings.keys import find_key
from loopbreak.settings.presets import PresetName
from loopbreak.settings.templates import placeholders
from loopbreak_detectors.config import TOOL_CLASSES, all_rules
from loopbreak_detectors.rule import Sensitivity
from loopbreak_detectors.vocabulary import BUILT_IN

MB = 1 << 20
Mode = Literal["enforce", "watch", "off"]
WebhookAction = Literal["observe", "advise", "resume", "block", "switch", "cut", "halt", "budget"]
HelperDialect = Literal["", "chat", "responses", "messages", "ollama", "gemini"]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, bool) and cls.model_fields[info.field_name or ""].annotation in (int, float):
            raise ValueError(f"expected a number, got {str(value).lower()}")
        return value


def _section(name: str, types: dict[str, Any]) -> type[Section]:
    """A section whose keys the rules declare. It has no defaults, so it is used only through `Partial`."""
    fields: dict[str, Any] = {key: (kind, None) for key, kind in types.items()}
    return create_model(name, __base__=Section, **fields)


RuleSections = _section("RuleSections", {id: rule.model for id, rule in all_rules().items()})
WordLists = _section("WordLists", dict.fromkeys(BUILT_IN, tuple[str, ...]))
MessageTexts = _section("MessageTexts", dict.fromkeys(placeholders(), str))


class ToolSection(Section):
    kind: Literal[TOOL_CLASSES] = Field(default="other", alias="class")  # type: ignore[valid-type]
    rules: Annotated[dict[str, dict[str, Any]], Partial(RuleSections)] = {}


class Upstream(Section):
    url: BaseUrl
    """Base URL, as an SDK takes it."""
    api_key: HeaderSecret | None = None
    """Key that the proxy adds in place of the client's. Needs `client_tokens`."""
    api_key_header: HeaderName = ""
    """Header for that key. By default the one that the API uses."""


class Helper(Section):
    model: str = ""
    """Model name. Empty means none."""
    upstream: str = ""
    """Name of its upstream. By default the request's."""


class Advisor(Helper):
    model: str = ""
    """Model that gives the advice. By default the agent's own, where its request goes."""
    dialect: HelperDialect = ""
    """Its API. By default the request's, or `chat` at another upstream."""
    timeout: float = Field(default=60, gt=0)
    """Seconds to wait for advice."""


class Judge(Advisor):
    model: str = ""
    """Model name. Empty means none."""
    dialect: HelperDialect = ""
    """Its API. By default the request's, or `chat` at another upstream."""
    timeout: float = Field(default=10, gt=0)
    """Seconds for which a reply in doubt waits for the [judge](upstreams.md#the-judge)."""
    turns: int = Field(default=20, ge=1, le=100)
    """Turns for which a verdict stands."""


class Budget(Section):
    tokens: int = Field(default=0, ge=0)
    """Input plus output tokens. 0 is no limit."""
    requests: int = Field(default=0, ge=0)
    """Upstream calls. 0 is no limit."""
    seconds: float = Field(default=0, ge=0)
    """Seconds with a request open. 0 is no limit."""
    cost: float = Field(default=0, ge=0)
    """US dollars. 0 is no limit."""

    @property
    def is_set(self) -> bool:
        return bool(self.tokens or self.requests or self.seconds or self.cost)


class Price(Section):
    input: float = Field(ge=0)
    """US dollars for a million input tokens."""
    output: float = Field(ge=0)
    """The same for output tokens."""
    cache_read: float | None = Field(default=None, ge=0)
    """The same for cached input. By default as `input`."""
    cache_write: float | None = Field(default=None, ge=0)
    """The same for input that is written to the cache. By default as `input`."""


class Fallback(Helper):
    cooldown: float = Field(default=120, ge=0)
    """Seconds for which a task stays on the fallback model."""


class Retry(Section):
    budget: int = Field(default=2, ge=0, le=10)
    """Extra upstream calls for one request. At 0 the response ends and the next request gets the note."""
    report: bool = True
    """The last retry for a blocked call asks for a report with no call. Not with `halt = "stop"`."""
    note: BoolOrAuto = "auto"
    """Tell the model why it was cut. Off, it is only asked again. `auto` first tries ways that need none."""
    sampling: RequestFields = {"temperature": 0.7, "presence_penalty": 0.6, "frequency_penalty": 0.6}
    """Request fields for a retry. A higher number in the request is kept, and no temperature counts as 1."""
    server: Literal["auto", "llama.cpp", "ollama", "sglang", "vllm", "other"] = "auto"
    """The [kind of server](upstreams.md#model-servers) that retries are made to fit."""
    prefill: BoolOrAuto = "auto"
    """Let the model continue its cut answer, in place of the note. `auto`: on servers known to allow it."""
    prefill_fields: RequestFields = {}
    """Request fields that the upstream needs for a prefill, such as `continue_final_message`."""
    prefill_message_fields: RequestFields = {}
    """Fields that it needs on the prefill message, such as `prefix`."""
    consecutive_limit: int = Field(default=2, ge=0)
    """Cuts in a row after which the note is `MSG_CONSECUTIVE_LOOP`. 0 turns that off."""


class Timeouts(Section):
    connect: float = Field(default=10, gt=0)
    """Seconds to connect to the upstream."""
    read: float = Field(default=900, gt=0)
    """Seconds for which the upstream may be silent, before or during its reply, or a client read nothing."""
    upload: float = Field(default=60, gt=0)
    """Seconds that a client may take over its headers, or pause in its body. At most `read`."""
    queue: float = Field(default=5, ge=0)
    """Seconds for which a request waits for room under `limits.bodies`."""
    keepalive: float = Field(default=15, gt=0)
    """Seconds between no-op events while a reply is held."""
    store: float = Field(default=2, gt=0)
    """Seconds to wait for the store before going on without it."""
    shutdown: float = Field(default=30, ge=0)
    """Seconds that open streams get to finish after SIGTERM."""


class Limits(Section):
    body: int = Field(default=128 * MB, gt=0)
    """Bytes in a model request as received."""
    decompressed_body: int = Field(default=128 * MB, gt=0)
    """Bytes in a model request after decompression."""
    bodies: int = Field(default=0, ge=0)
    """Bytes in all open model requests together. 0 [fits it to the memory](deploy.md)."""
    event: int = Field(default=32 * MB, gt=0)
    """Bytes in one event of a stream."""
    held: int = Field(default=64 * MB, gt=0)
    """Bytes of events that are held. A larger reply that is not streamed passes unread."""
    reply: int = Field(default=4 * MB, gt=0)
    """Characters of one streamed reply that are inspected. The rest passes unread."""
    streams: int = Field(default=10_000, gt=0)
    """Requests open at once, in each worker."""
    cache: int = Field(default=64 * MB, ge=0)
    """Bytes of messages whose analysis is kept for the next turn."""
    store: int = Field(default=2048 * MB, gt=0)
    """Bytes in the [store](deploy.md). Past it, the oldest edits and excerpts go."""


class Behaviour(Section):
    """The settings that can differ by model and by conversation, and change without a restart."""

    mode: Mode = "enforce"
    """`enforce` acts on loops, `watch` only records them, `off` does not look."""
    sensitivity: Sensitivity = "balanced"
    """How early a stream is cut: `safe`, `balanced` or `eager`."""
    halt: Literal["auto", "stop", "error"] = "auto"
    """The API's `error`, or a `stop` with an explanation. `auto` is the error for agents, else `length`."""
    hold: Literal["auto", "reply", "none"] = "auto"
    """Streamed text that waits to be judged: what may be a loop (`auto`), the whole `reply`, or `none`."""
    stream_upstream: Literal["auto", "always", "never"] = "auto"
    """Stream for a client that does not, to cut early: `always`, `never`, or after a loop (`auto`)."""
    advice: bool = True
    """A stuck agent gets [advice](stalls.md#advice), and its repeats are folded. Off, it gets a note."""
    learn: bool = False
    """Keep the edit that cleared an error, and show it to any of that caller's tasks with that error."""
    retry: Retry = Retry()
    fallback: Fallback = Fallback()
    advisor: Advisor = Advisor()
    judge: Judge = Judge()
    budget: Budget = Budget()
    """For one task."""
    daily_budget: Budget = Budget()
    """For one caller, from midnight UTC."""
    run_budget: Budget = Budget()
    """For this proxy, until it stops."""
    rules: Annotated[dict[str, dict[str, Any]], Partial(RuleSections)] = {}
    """Each [rule's](rules.md) `action` and options, by its id."""
    tools: dict[str, Annotated[dict[str, Any], Partial(ToolSection)]] = {}
    """Each tool's `class` and `rules`, by tool name."""
    vocabulary: Annotated[dict[str, tuple[str, ...]], Partial(WordLists)] = {}
    """More words for the rules' [word lists](rules.md#teach-the-rules-your-words), by the list's name."""
    messages: Annotated[dict[str, str], Partial(MessageTexts)] = {}
    """[Templates](rules.md#change-a-note) that replace ours, by name."""


class Tenant(Behaviour):
    keys: tuple[HeaderSecret, ...] = ()
    """Its API keys or client tokens. With none, it is known by its name in `tenant_header`."""


class Settings(Behaviour, BaseSettings):
    """All settings. Those added here, except `models`, are read only at start-up."""

    model_config = SettingsConfigDict(validate_default=False)

    models: dict[str, Annotated[dict[str, Any], Partial(Behaviour)]] = {}
    """Behaviour settings for the models that match a glob. Later entries win."""
    preset: Literal["", PresetName] = ""
    """Start from another tool's rules: `pi`, `tota`, `dsh`, `rabadon` or `linter`."""
    upstream: BaseUrl = ""
    """Base URL of the default upstream, as an SDK takes it. `serve` needs this or `upstreams`."""
    upstream_api_key: HeaderSecret | None = None
    """Key that the proxy adds for the default upstream. Needs `client_tokens`."""
    upstreams: dict[UpstreamName, Upstream] = {}
    """More upstreams, each under `/loopbreak/to/NAME/v1`. A name has letters, digits, `-` and `_`."""
    ca_file: Path | None = None
    """PEM file of a private CA to trust for upstreams, beside the system's."""
    client_tokens: tuple[HeaderSecret, ...] = ()
    """If set, a client must give one, as its API key or in `x-loopbreak-token`."""
    host: str = "127.0.0.1"
    """Address to listen on."""
    port: int = Field(default=8787, ge=0, le=65535)
    """Port to listen on."""
    allowed_hosts: tuple[str, ...] = ()
    """Globs for the [`Host` or `Origin`](deploy.md) of a request, beside local names."""
    workers: int = Field(default=1, ge=1, le=1024)
    """[Processes](deploy.md) that `loopbreak serve` runs on that port."""
    tls_cert: Path | None = None
    """PEM certificate chain. With it the listener speaks HTTPS."""
    tls_key: Path | None = None
    """PEM key of that certificate."""
    store: StoreAddress = ""
    """A SQLite path, or a `redis://` or `rediss://` URL. By default a file in the user's state folder."""
    store_password: SecretStr | None = None
    """Redis password, if it is not in the URL."""
    store_ca_file: Path | None = None
    """PEM file of the CA that signed Redis's certificate."""
    journal_days: float = Field(default=14, gt=0)
    """Days that an edit is kept after its last use."""
    event_days: float = Field(default=30, gt=0)
    """Days that an event is kept, and the figures of tasks and reports."""
    event_limit: int = Field(default=10_000, gt=0)
    """Most events that are kept."""
    titles: bool = True
    """Keep each task's [instruction](events.md), to find it by on the dashboard."""
    tenant: str = ""
    """Count all requests as one caller with this name, whatever their credentials."""
    tenant_header: HeaderName = ""
    """Header that names the caller, in place of its credentials."""
    tenants: dict[UpstreamName, Annotated[dict[str, Any], Partial(Tenant)]] = {}
    """[Named callers](budgets.md), each with its `keys` and any behaviour settings."""
    prices: dict[str, Price] = {}
    """[Prices](budgets.md) of the models that match a glob. Later entries win."""
    admin_token: HeaderSecret | None = None
    """Token for control, events and the dashboard. Made at first start if not set."""
    override_headers: tuple[str, ...] = ()
    """Behaviour settings, by dotted key, that a request may change with `x-loopbreak-set`. Others get 400."""
    hook_log: Path | None = None
    """JSONL file that gets a line for each detection."""
    hook_cmd: str = ""
    """Command to run for each detection, with the event as its last argument. No shell."""
    hook_timeout_ms: int = Field(default=5000, gt=0)
    """Milliseconds after which the command is killed and the webhook abandoned."""
    webhook_url: WebhookUrl = ""
    """URL that gets each detection as a POST."""
    webhook_actions: tuple[WebhookAction, ...] = ()
    """If set, it gets only events with these actions, such as `halt`. `budget` means a spent budget."""
    webhook_secret: SigningKey | None = None
    """Key that signs the webhook."""
    excerpts: bool = False
    """Put conversation text in the log file, command and webhook events."""
    otel: bool = False
    """Export [spans](events.md) for each request and attempt. Needs the `otel` extra."""
    request_log: Literal["off", "text", "json"] = "off"
    """Log [a line for each request](events.md). The container image has `text`."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """Least level that is logged."""
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()
    _secret_files: dict[SettingKey, Any] = {}  # The SecretFile of each setting that was read from one.

    def __init__(self, **values: Any) -> None:
        """Raises SettingError, since pydantic's own error would show secrets."""
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise first_mistake(error) from None

    def changed(self, **values: Any) -> Settings:
        """Returns a checked copy with these values and the same secret files. Raises SettingError."""
        copy = Settings(**{name: getattr(self, name) for name in self.model_fields_set} | values)
        copy._secret_files = self._secret_files
        return copy

    @property
    def journal_seconds(self) -> float:
        return self.journal_days * 86_400

    @property
    def all_upstreams(self) -> dict[str, Upstream]:
        """Those of `upstreams`, and `upstream` under the name `default` if it is set."""
        own = {"default": Upstream(url=self.upstream, api_key=self.upstream_api_key)} if self.upstream else {}
        return own | self.upstreams

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """The `sources` that `load_settings` gives, of which the first wins, or else only the arguments."""
        return tuple(init_settings().get("sources", [init_settings]))

    @field_validator("override_headers")
    @classmethod
    def _behaviour_keys(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        try:
            return tuple(".".join(find_key(Behaviour, key.split("."))) for key in keys)
        except SettingError as error:
            raise ValueError(str(error)) from None

    @model_validator(mode="after")
    def _keys_that_need_another(self) -> Self:
        if (self.tls_cert is None) != (self.tls_key is None):
            given, missing = ("tls_cert", "tls_key") if self.tls_cert else ("tls_key", "tls_cert")
            raise SettingError((given,), f"needs {missing} too")
        held: list[tuple[str, ...]] = [("upstream_api_key",)] if self.upstream_api_key else []
        held += [("upstreams", name, "api_key") for name, each in self.upstreams.items() if each.api_key]
        if held and not self.client_tokens:
            raise SettingError(held[0], "needs client_tokens, or anyone who reaches the proxy could use it")
        owners: dict[SecretStr, str] = {}
        for name, tenant in self.tenants.items():
            if not (tenant.get("keys") or self.tenant_header or self.tenant == name):
                raise SettingError(("tenants", name), "needs keys or tenant_header, or no request can be its")
            for key in tenant.get("keys", ()):
                if owners.setdefault(key, name) != name:
                    raise SettingError(("tenants", name, "keys"), f"one is also a key of '{owners[key]}'")
        return self
