"""Routes that show and change what the proxy does."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import Field

from loopbreak import __version__
from loopbreak.admin.api_route import Fields
from loopbreak.admin.changes import ChangeLog
from loopbreak.admin.events import named_streams
from loopbreak.admin.listings import rules_of, settings_of
from loopbreak.admin.replies import HEADERS, reply
from loopbreak.control.allowances import model_scope
from loopbreak.control.overrides import Control, nested, tenant_in, tenant_scope
from loopbreak.events.conversations import ConversationSummary
from loopbreak.events.hub import SYNC_SECONDS
from loopbreak.events.live import SHOWN
from loopbreak.events.payload import timestamp
from loopbreak.proxy.services import Services
from loopbreak.settings.load import parse_assignments
from loopbreak.settings.model import Settings
from loopbreak.settings.tables import merge
from loopbreak.store.base import StoreError
from loopbreak_detectors import ConfigError


class ControlBody(Fields):
    """A change holds for one conversation, for `tenant:NAME` or, with neither, for all."""

    conversation: str = Field(default="", max_length=200, pattern=r"^[!-~]*$")


class SettingsBody(ControlBody):
    settings: dict[str, Any] = Field(default_factory=dict)
    assignments: list[str] = Field(default_factory=list)


class SaveBody(ControlBody):
    keys: list[str] = Field(default_factory=list)


class KeysBody(ControlBody):
    keys: list[str] = Field(min_length=1)
    saved: bool | None = None


class RuleBody(ControlBody):
    rule: str


class FixesQuery(Fields):
    tenant: str = ""
    id: str = ""


def _shown(control: Control) -> dict[str, Any]:
    return {
        "conversation": control.conversation,
        "key": ".".join(control.path),
        "value": control.value,
        "saved": control.kind == "saved",
        "expires": timestamp(control.expires) if control.expires else None,
    }


def _allowance(control: Control) -> dict[str, Any]:
    return {
        "event": control.path[0],
        "marked": control.marked,
        "scope": control.conversation,
        "summary": control.value["summary"],
        "expires": timestamp(control.expires) if control.expires else None,
    }


class ControlRoutes:
    """These routes show and change settings, rules, pauses, open streams and learned fixes."""

    def __init__(self, services: Services, changes: ChangeLog) -> None:
        self._settings, self._store, self._hub = services.settings, services.store, services.hub
        self._controls, self._profiles, self._fixes = services.controls, services.profiles, services.fixes
        self._changes = changes

    def add_routes(self, router: APIRouter) -> None:
        for get in (self.status, self.settings, self.streams, self.fixes):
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

    async def status(self, conversation: str = "") -> Response:
        current = await self._controls.current()
        model, tenant = await self._model_and_tenant(conversation)
        profile = self._profiles.get(model, self._controls.overrides(conversation, tenant), tenant)
        try:
            await self._store.ping()
            store = "ok"
        except StoreError as error:
            store = str(error)
        scopes = {conversation, *(each.conversation for each in current if each.kind != "reset")} - {""}
        status = {
            "version": __version__,
            "mode": profile.behaviour.mode,
            "preset": self._settings.preset,
            "store": store,
            "paused": [control.conversation for control in current if control.kind == "pause"],
            "paused_by": self._controls.pauses(conversation, tenant),
            "other_modes": self._other_modes(current),
            "allowed": [_allowance(control) for control in current if control.kind == "allow"],
            "changed": [_shown(control) for control in current if control.is_setting],
            "ignored": self._controls.ignored,
            "names": await self._hub.conversations.names(scopes),
            "rules": rules_of(profile.config),
            "settings": profile.behaviour.model_dump(),
        }
        return reply(status)

    async def settings(self, conversation: str = "") -> Response:
        await self._controls.current()
        model, tenant = await self._model_and_tenant(conversation)
        layers = self._controls.changed_settings(conversation, tenant)
        return reply({"settings": list(settings_of(self._profiles.get(model, layers, tenant).behaviour))})

    async def toml(self) -> Response:
        import tomli_w

        table = nested(control for control in await self._controls.current() if not control.conversation)
        try:
            return Response(tomli_w.dumps(table), headers=HEADERS, media_type="application/toml")
        except TypeError:
            raise ConfigError("a changed setting holds null, which TOML cannot express") from None

    async def set(self, request: Request, body: SettingsBody) -> Response:
        table = merge(Settings, body.settings, parse_assignments(body.assignments))
        if not table:
            raise ConfigError("give `settings` or `assignments`")
        await self._controls.set(table, body.conversation)
        return await self._changes.record(request, "set", body.conversation, settings=table)

    async def unset(self, request: Request, body: KeysBody) -> Response:
        await self._controls.unset(body.keys, body.conversation, saved=body.saved)
        return await self._changes.record(request, "unset", body.conversation, keys=body.keys)

    async def save(self, request: Request, body: SaveBody) -> Response:
        keys = await self._controls.save(body.conversation, body.keys)
        return await self._changes.record(request, "save", body.conversation, keys=keys)

    async def disable(self, request: Request, body: RuleBody) -> Response:
        await self._controls.disable(body.rule, body.conversation)
        return await self._changes.record(request, "disable", body.conversation, rule=body.rule)

    async def enable(self, request: Request, body: RuleBody) -> Response:
        await self._controls.enable(body.rule, body.conversation)
        return await self._changes.record(request, "enable", body.conversation, rule=body.rule)

    async def pause(self, request: Request, body: ControlBody) -> Response:
        await self._controls.pause(body.conversation)
        return await self._changes.record(request, "pause", body.conversation)

    async def resume(self, request: Request, body: ControlBody) -> Response:
        _, tenant = await self._model_and_tenant(body.conversation)
        was_paused = await self._controls.resume(body.conversation, tenant)
        details = {} if was_paused else {"changed": False}
        return await self._changes.record(request, "resume", body.conversation, **details)

    async def reset(self, request: Request, body: ControlBody) -> Response:
        if body.conversation and not await self._has_seen(body.conversation):
            await asyncio.sleep(SYNC_SECONDS * 1.5)  # It may have only just begun, at another replica.
            if not await self._has_seen(body.conversation):
                if (tenant := tenant_in(body.conversation)) is not None:
                    raise HTTPException(404, f"no tenant is named '{tenant}'")
                raise HTTPException(404, f"no conversation has the id '{body.conversation}'")
        await self._controls.reset(body.conversation)
        await self._hub.conversations.mark_reset(body.conversation)
        return await self._changes.record(request, "reset", body.conversation)

    async def streams(self, limit: Annotated[int, Query(ge=1, le=100_000)] = SHOWN) -> Response:
        return reply(await named_streams(self._hub, limit))

    async def stop(self, request: Request, id: str) -> Response:
        conversation = await self._hub.live.stop(id)
        if conversation is None:
            raise HTTPException(404, "no open stream has that id")
        return await self._changes.record(request, "stop", conversation, stream=id)

    async def fixes(self, tenant: str = "") -> Response:
        return reply(
            {"fixes": [fix | {"time": timestamp(fix["time"])} for fix in await self._fixes.list(tenant)]}
        )

    async def clear(self, request: Request, query: Annotated[FixesQuery, Query()]) -> Response:
        count = await self._fixes.clear(query.tenant, query.id)
        return await self._changes.record(request, "clear-fixes", "", **query.model_dump(), count=count)

    async def _model_and_tenant(self, scope: str) -> tuple[str, str]:
        """Returns the model and the tenant of a conversation, as far as they are known."""
        if (tenant := tenant_in(scope)) is not None or not scope:
            return "", tenant or ""
        summary = (await self._hub.conversations.find([scope])).get(scope) or ConversationSummary(scope, "")
        return summary.model, summary.tenant

    async def _has_seen(self, scope: str) -> bool:
        hub, tenant = self._hub, tenant_in(scope)
        if tenant is None:
            return bool(
                await hub.conversations.find([scope]) or await hub.archive.find(scope, "conversation")
            )
        if tenant in (*self._settings.tenants, self._settings.tenant):
            return True
        return any(each.tenant == tenant for each in (await hub.conversations.find()).values())

    def _other_modes(self, current: list[Control]) -> list[dict[str, str]]:
        """Returns the scopes whose mode is not that of all conversations. A pause is listed apart."""
        settings, overrides = self._settings, self._controls.overrides
        places = {model_scope(model): (model, "", "") for model in settings.models}
        places |= {tenant_scope(name): ("", "", name) for name in settings.tenants}
        for scope in (each.conversation for each in current if each.is_setting and each.conversation):
            places.setdefault(scope, ("", scope, ""))
        modes = {
            scope: self._profiles.get(model, overrides(conversation, tenant), tenant).behaviour.mode
            for scope, (model, conversation, tenant) in places.items()
            if not self._controls.pauses(conversation, tenant)
        }
        usual = self._profiles.get("", overrides("")).behaviour.mode
        return [{"scope": scope, "mode": mode} for scope, mode in modes.items() if mode != usual]
