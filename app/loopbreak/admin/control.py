"""Routes that change what the proxy does, and the record of those changes."""

from __future__ import annotations

import json
import logging
import time
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from loopbreak import __version__
from loopbreak.admin.replies import HEADERS, reply
from loopbreak.control.overrides import Control, Controls, nested
from loopbreak.events.hub import Hub
from loopbreak.events.payload import clean, printable, timestamp
from loopbreak.settings.load import parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.settings.profile import Profiles
from loopbreak.settings.tables import merge
from loopbreak.store.base import Store, StoreError
from loopbreak.store.learned_fixes import Fixes
from loopbreak_detectors import ConfigError
from loopbreak_detectors.config import all_rules

BODY_BYTES = 256 << 10
CHANGES = 10_000
CHANGE_SECONDS = 365 * 86_400
logger = logging.getLogger("loopbreak")


class ControlBody(BaseModel):
    model_config = ConfigDict(extra="forbid")
    conversation: str = Field(default="", max_length=200, pattern=r"^[!-~]*$")


class SettingsBody(ControlBody):
    settings: dict[str, Any] = {}
    assignments: list[str] = []


class KeysBody(ControlBody):
    keys: list[str] = Field(min_length=1)


class RuleBody(ControlBody):
    rule: str


BodyT = TypeVar("BodyT", bound=ControlBody)


async def _body(request: Request, model: type[BodyT]) -> BodyT:
    """JSON whatever the content type says, and an empty body is an empty object."""
    raw = b""
    async for chunk in request.stream():
        raw += chunk
        if len(raw) > BODY_BYTES:
            raise HTTPException(413, f"the body is over {BODY_BYTES} bytes")
    try:
        values = json.loads(raw or b"{}")
        json.dumps(values, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):
        raise ConfigError("the body is not valid JSON") from None
    if not isinstance(values, dict):
        raise ConfigError("the body must be a JSON object")
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        raise ConfigError(f"{first['loc'][0]}: {first['msg']}") from None


def _shown(control: Control) -> dict[str, Any]:
    return {
        "conversation": control.conversation,
        "key": ".".join(control.path),
        "value": control.value,
        "saved": control.kind == "saved",
        "expires": timestamp(control.expires) if control.expires else None,
    }


class ControlRoutes:
    def __init__(
        self, settings: Settings, store: Store, hub: Hub, controls: Controls, profiles: Profiles
    ) -> None:
        self._settings = settings
        self._store = store
        self._hub = hub
        self._controls = controls
        self._profiles = profiles
        self._fixes = Fixes(store)

    def router(self) -> APIRouter:
        router = APIRouter()
        for get in (self.status, self.streams, self.changes, self.fixes):
            router.get(f"/{get.__name__}")(get)
        posts = (
            self.set,
            self.unset,
            self.save,
            self.disable,
            self.enable,
            self.pause,
            self.resume,
            self.reset,
        )
        for post in posts:
            router.post(f"/{post.__name__}")(post)
        router.get("/settings.toml")(self.toml)
        router.post("/streams/{id}/stop")(self.stop)
        router.delete("/fixes")(self.clear)
        return router

    async def status(self, conversation: str = "") -> Response:
        current = await self._controls.current()
        profile = self._profiles.get("", self._controls.overrides(conversation))
        try:
            await self._store.ping()
            store = "ok"
        except StoreError as error:
            store = str(error)
        rules = [
            {"id": id, "action": profile.config.action(id), "summary": rule.doc.strip().partition("\n")[0]}
            for id, rule in all_rules().items()
        ]
        status = {
            "version": __version__,
            "mode": profile.behaviour.mode,
            "preset": self._settings.preset,
            "store": store,
            "paused": [control.conversation for control in current if control.kind == "pause"],
            "changed": [_shown(control) for control in current if control.is_setting],
            "ignored": self._controls.ignored,
            "rules": rules,
            "settings": profile.behaviour.model_dump(),
        }
        return reply(status)

    async def toml(self) -> Response:
        import tomli_w

        table = nested(control for control in await self._controls.current() if not control.conversation)
        try:
            return Response(tomli_w.dumps(table), headers=HEADERS, media_type="application/toml")
        except TypeError:
            raise ConfigError("a changed setting holds null, which TOML cannot express") from None

    async def set(self, request: Request) -> Response:
        body = await _body(request, SettingsBody)
        table = merge(Settings, body.settings, parse_assignments(body.assignments))
        if not table:
            raise ConfigError("give `settings` or `assignments`")
        await self._controls.set(table, body.conversation)
        return await self._record(request, "set", body.conversation, settings=table)

    async def unset(self, request: Request) -> Response:
        body = await _body(request, KeysBody)
        await self._controls.unset(body.keys, body.conversation)
        return await self._record(request, "unset", body.conversation, keys=body.keys)

    async def save(self, request: Request) -> Response:
        body = await _body(request, ControlBody)
        keys = await self._controls.save(body.conversation)
        return await self._record(request, "save", body.conversation, keys=keys)

    async def disable(self, request: Request) -> Response:
        body = await _body(request, RuleBody)
        await self._controls.disable(body.rule, body.conversation)
        return await self._record(request, "disable", body.conversation, rule=body.rule)

    async def enable(self, request: Request) -> Response:
        body = await _body(request, RuleBody)
        await self._controls.enable(body.rule, body.conversation)
        return await self._record(request, "enable", body.conversation, rule=body.rule)

    async def pause(self, request: Request) -> Response:
        body = await _body(request, ControlBody)
        await self._controls.pause(body.conversation)
        return await self._record(request, "pause", body.conversation)

    async def resume(self, request: Request) -> Response:
        body = await _body(request, ControlBody)
        await self._controls.resume(body.conversation)
        return await self._record(request, "resume", body.conversation)

    async def reset(self, request: Request) -> Response:
        body = await _body(request, ControlBody)
        await self._controls.reset(body.conversation)
        return await self._record(request, "reset", body.conversation)

    async def streams(self) -> Response:
        return reply(await self._hub.live.view())

    async def stop(self, request: Request, id: str) -> Response:
        conversation = await self._hub.live.stop(id)
        if conversation is None:
            raise HTTPException(404, "no open stream has that id")
        return await self._record(request, "stop", conversation, stream=id)

    async def fixes(self, tenant: str = "") -> Response:
        return reply(
            {"fixes": [fix | {"time": timestamp(fix["time"])} for fix in await self._fixes.list(tenant)]}
        )

    async def clear(self, request: Request, tenant: str = "", id: str = "") -> Response:
        if unknown := request.query_params.keys() - {"tenant", "id"}:
            raise ConfigError(f"unknown parameter '{min(unknown)}'; choose from tenant, id")
        count = await self._fixes.clear(tenant, id)
        return await self._record(request, "clear-fixes", "", tenant=tenant, id=id, count=count)

    async def changes(self, limit: Annotated[int, Query(ge=1, le=CHANGES)] = 100) -> Response:
        rows = await self._store.read("changes", limit=limit, newest=True)
        return reply({"changes": [json.loads(change) for _, change in rows]})

    async def _record(self, request: Request, action: str, conversation: str, **details: Any) -> Response:
        change = {
            "timestamp": timestamp(time.time()),
            "action": action,
            "conversation": conversation,
            "details": clean(details, depth=8),
            "address": request.client.host if request.client else "",
        }
        line = json.dumps(change)
        logger.info("control: %s", printable(line, 2000))
        try:
            await self._store.append("changes", line.encode(), limit=CHANGES, ttl=CHANGE_SECONDS)
        except StoreError:
            self._hub.count("store_errors")  # The change is made, and the log line is its record.
        return reply(change)
