"""What the operator has changed at run time: settings, pauses, resets and allowances, at all replicas."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import logging
import re
import secrets
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from loopbreak.control.allowances import Allowances, model_scope
from loopbreak.settings.keys import fold, is_table, type_at
from loopbreak.settings.model import Behaviour, Settings
from loopbreak.settings.profile import Profiles
from loopbreak.settings.tables import flatten, merge, nest
from loopbreak.store.base import Store, StoreError
from loopbreak_detectors import ConfigError
from loopbreak_detectors.config import all_rules, suggest
from loopbreak_detectors.repetition import Repetition
from loopbreak_detectors.spelling import spelled

POLL_SECONDS = 1.0
_WORKER_POLL_SECONDS = 0.25
UNSAVED_SECONDS = 24 * 3600.0
"""A changed setting lasts this long unless it is saved."""
_RELOAD_SECONDS = 30
_SPACE = "controls"
PAUSED: Mapping[str, Any] = {"mode": "off"}
logger = logging.getLogger("loopbreak")


@dataclass(frozen=True, slots=True)
class Control:
    """A control is one change. Each has its own key in the store, so those of two replicas never collide."""

    kind: Literal["saved", "set", "pause", "reset", "allow"]
    conversation: str
    """The conversation is empty in a change to all of them."""
    path: Sequence[str] = ()
    value: Any = None
    expires: float | None = None

    @property
    def key(self) -> str:
        return json.dumps([self.kind, self.conversation, fold(".".join(self.path))])

    @property
    def is_setting(self) -> bool:
        return self.kind in ("saved", "set")

    @property
    def marked(self) -> list[str]:
        """Returns the ids of the events that an allowance has marked as no loop, its own first."""
        return [self.path[0], *self.value.get("marked", ())]


def tenant_scope(tenant: str) -> str:
    """Returns what stands for a conversation's id in a change to all of a tenant's conversations."""
    return f"tenant:{tenant}"


def tenant_in(scope: str) -> str | None:
    """Returns the name in a `tenant_scope`, or None for any other scope."""
    name = scope.removeprefix(tenant_scope(""))
    return None if name == scope else name


def nested(controls: Iterable[Control]) -> dict[str, Any]:
    """Returns these controls' settings as one table. An unsaved value hides a saved one."""
    settings = sorted((each for each in controls if each.is_setting), key=lambda each: each.key)
    return merge(Behaviour, *(nest({tuple(each.path): each.value}) for each in settings))


def _groups(controls: Iterable[Control]) -> dict[str, list[Control]]:
    groups: dict[str, list[Control]] = {}
    for control in controls:
        if control.is_setting:
            groups.setdefault(control.conversation, []).append(control)
    return groups


class Controls:
    """This holds the operator's changes. Reads come from memory; writes raise ConfigError or StoreError."""

    def __init__(self, store: Store, profiles: Profiles, settings: Settings) -> None:
        self._store = store
        self._profiles = profiles
        self._settings = settings
        self._controls: dict[str, Control] = {}
        self._layers: dict[str, Mapping[str, Any]] = {}
        self._paused: set[str] = set()
        self._resets: dict[str, str] = {}
        self._allowed: dict[str, list[tuple[Repetition, float]]] = {}
        self._revision: dict[str, bytes] = {}
        self._loaded = 0.0
        self._lock = asyncio.Lock()
        self._poller: asyncio.Task[None] | None = None
        self.ignored: dict[str, str] = {}
        """This says, for each conversation, why its stored settings do not fit this replica's."""

    async def start(self) -> None:
        await self._poll()
        self._poller = asyncio.create_task(self._keep_polling())

    async def close(self) -> None:
        poller, self._poller = self._poller, None
        if poller:
            poller.cancel()
            await asyncio.wait([poller])

    async def reach_workers(self) -> None:
        """Waits until a change has reached all workers, since the caller's next request may go to any."""
        if self._settings.workers > 1:
            await asyncio.sleep(2 * _WORKER_POLL_SECONDS)

    def overrides(self, conversation: str, tenant: str = "") -> Sequence[Mapping[str, Any]]:
        """Returns layers for `Profiles.get`: all conversations', the tenant's, this one's, then any pause."""
        scopes = dict.fromkeys(("", tenant_scope(tenant), conversation))
        layers = tuple(self._layers[scope] for scope in scopes if scope in self._layers)
        return layers if self._paused.isdisjoint(scopes) else (*layers, PAUSED)

    def changed_settings(self, conversation: str, tenant: str = "") -> Sequence[Mapping[str, Any]]:
        """Returns `overrides` without a pause, which hides the mode that returns after it."""
        return [each for each in self.overrides(conversation, tenant) if each is not PAUSED]

    def has_any(self, conversation: str) -> bool:
        """Tells whether the operator has changed, paused, reset or allowed anything for just this one."""
        return any(conversation in each for each in (self._layers, self._paused, self._resets, self._allowed))

    def reset_id(self, conversation: str) -> str:
        """Returns the id of a conversation's last reset, or an empty string."""
        return self._resets.get(conversation, "")

    def pauses(self, conversation: str, tenant: str) -> list[str]:
        """Returns the scopes of the pauses that hold for a conversation, widest first."""
        return [scope for scope in ("", tenant_scope(tenant), conversation) if scope in self._paused]

    def allowances(self, conversation: str, model: str) -> Allowances | None:
        if not self._allowed:
            return None
        found = [*self._allowed.get(conversation, ()), *self._allowed.get(model_scope(model), ())]
        return Allowances([each for each, _ in found], max(made for _, made in found)) if found else None

    async def current(self) -> list[Control]:
        """Returns every control in force, from the store or, if that is down, as last seen."""
        await self._poll()
        return sorted(self._controls.values(), key=lambda control: control.key)

    async def set(self, table: Mapping[str, Any], conversation: str = "") -> None:
        async with self._lock:
            await self._load()
            await self._commit(self._unsaved(table, conversation))

    async def unset(self, keys: Sequence[str], conversation: str = "", *, saved: bool | None = None) -> None:
        """Drop changes: the `saved` or the unsaved, or both. `rules.tool_loop` drops all under it."""
        async with self._lock:
            await self._load()
            mine = [c for c in self._settings_of(conversation) if saved in (None, c.kind == "saved")]
            dropped = []
            for key in keys:
                under = [c for c in mine if (fold(".".join(c.path)) + ".").startswith(fold(key) + ".")]
                if not under:
                    hint = f"; {suggest(key, ['.'.join(c.path) for c in mine])}" if mine else ""
                    raise ConfigError(f"'{key}' has not been changed{hint}")
                dropped += under
            await self._commit([], dropped)

    async def save(self, conversation: str = "", keys: Collection[str] = ()) -> list[str]:
        """Makes the changed settings last, or only those with these keys, and returns their keys."""
        async with self._lock:
            await self._load()
            unsaved = [control for control in self._settings_of(conversation) if control.kind == "set"]
            if keys:
                unsaved = [each for each in unsaved if fold(".".join(each.path)) in map(fold, keys)]
            await self._commit([dataclasses.replace(c, kind="saved", expires=None) for c in unsaved], unsaved)
        return [".".join(control.path) for control in unsaved]

    async def disable(self, rule: str, conversation: str = "") -> None:
        """Turn a rule off, also for each tool that has its own action for it."""
        id = self._rule(rule)
        off = {"rules": {id: {"action": "off"}}}
        async with self._lock:
            await self._load()
            tools = {
                name: off
                for model in ("", *self._settings.models)
                for name, tool in self._profiles.get(
                    model, self.overrides(conversation)
                ).behaviour.tools.items()
                if "action" in tool.get("rules", {}).get(id, ())
            }
            await self._commit(self._unsaved(off | {"tools": tools}, conversation))

    async def enable(self, rule: str, conversation: str = "") -> None:
        """Undo `disable`. A rule that is still off then gets its configured or default action."""
        id = self._rule(rule)
        ending = fold(f"rules.{id}.action")
        async with self._lock:
            await self._load()
            mine = self._settings_of(conversation)
            await self._commit([], [c for c in mine if c.value == "off" and c.key.endswith(f'{ending}"]')])
            if self._profiles.get("", self.overrides(conversation)).config.action(id) == "off":
                actions = (self._profiles.get().config.action(id), all_rules()[id].action, "advise")
                action = next(each for each in actions if each != "off")
                await self._commit(self._unsaved({"rules": {id: {"action": action}}}, conversation))

    async def pause(self, conversation: str = "") -> None:
        await self._mark(Control("pause", conversation, expires=self._forgotten() if conversation else None))

    async def resume(self, conversation: str = "", tenant: str = "") -> bool:
        """Ends a pause, and returns False if there was none. `tenant` is the conversation's."""
        async with self._lock:
            await self._load()
            if conversation and "" in self._paused:
                raise ConfigError("all conversations are paused: resume without naming one")
            if (wider := tenant_scope(tenant)) in self._paused and wider != conversation:
                raise ConfigError(f"all of this tenant's conversations are paused: resume {wider}")
            paused = conversation in self._paused
            await self._commit([], [Control("pause", conversation)])
        return paused

    async def allow(
        self, event: str, scope: str, repetition: Repetition, summary: str, marked: Sequence[str] = ()
    ) -> None:
        """Lets an event's repetition through, for a conversation or a `model_scope`.

        `marked` has the ids of the other events that are marked as no loop with it.
        """
        value = {"repetition": dataclasses.asdict(repetition), "summary": summary, "time": time.time()}
        value["marked"] = list(marked)
        expires = None if scope.startswith(model_scope("")) else self._forgotten()
        await self._mark(Control("allow", scope, (event,), value, expires))

    async def disallow(self, event: str) -> list[str] | None:
        """Takes an event's allowance back, if it had one, and returns the events that only it had marked."""
        async with self._lock:
            await self._load()
            made = [c for c in self._controls.values() if c.kind == "allow" and c.path == (event,)]
            await self._commit([], made)
            left = [c for c in self._controls.values() if c.kind == "allow"]
        still = {id for control in left for id in control.marked}
        return sorted({id for control in made for id in control.marked} - still) if made else None

    async def reset(self, conversation: str) -> None:
        if not conversation:
            raise ConfigError("conversation: name the one to reset")
        await self._mark(
            Control("reset", conversation, value=secrets.token_hex(8), expires=self._forgotten())
        )

    def _forgotten(self) -> float:
        return time.time() + self._settings.journal_seconds

    def _rule(self, word: str) -> str:
        if id := spelled(word, all_rules()):
            return id
        raise ConfigError(f"no rule is named '{word}'; {suggest(word, all_rules())}")

    def _settings_of(self, conversation: str) -> list[Control]:
        return [c for c in self._controls.values() if c.is_setting and c.conversation == conversation]

    def _unsaved(self, table: Mapping[str, Any], conversation: str) -> list[Control]:
        flat = flatten(Settings, table)
        if fixed := [key[0] for key in flat if key[0] not in Behaviour.model_fields]:
            raise ConfigError(f"{fixed[0]}: can be set only at start-up")
        expires = time.time() + UNSAVED_SECONDS
        # An empty table sets nothing.
        paths = [path for path in flat if not is_table(type_at(Behaviour, path))]
        return [Control("set", conversation, path, flat[path], expires) for path in paths]

    async def _mark(self, control: Control) -> None:
        async with self._lock:
            await self._load()
            await self._commit([control])

    async def _commit(self, added: Sequence[Control], dropped: Sequence[Control] = ()) -> None:
        known = [tenant_scope(name) for name in (*self._settings.tenants, self._settings.tenant) if name]
        for scope in {control.conversation for control in added}.difference(known):
            if scope.startswith(tenant_scope("")) and not re.fullmatch("tenant:[0-9a-f]{24}", scope):
                raise ConfigError(f"no tenant is named '{scope.partition(':')[2]}'; see `tenants`")
        gone = {control.key for control in dropped}
        after = {key: c for key, c in self._controls.items() if key not in gone} | {c.key: c for c in added}
        if any(control.is_setting for control in (*added, *dropped)):
            changed = {control.conversation for control in added}
            for conversation, problem in self._fit(after.values())[1].items():
                if conversation in changed:
                    raise ConfigError(problem)
                if conversation not in self.ignored:
                    raise ConfigError(
                        f"{problem} (with the changes to {conversation or 'all conversations'})"
                    )
        for control in added:
            ttl = None if control.expires is None else control.expires - time.time()
            await self._store.put(
                _SPACE, control.key, json.dumps(dataclasses.asdict(control)).encode(), ttl=ttl
            )
        await self._store.delete(_SPACE, list(gone))
        await self._store.put("meta", _SPACE, secrets.token_bytes(8))
        self._adopt(after)

    def _fit(self, controls: Iterable[Control]) -> tuple[dict[str, Mapping[str, Any]], dict[str, str]]:
        """Returns each conversation's layer where it is valid for every model, and the problem where not."""
        layers: dict[str, Mapping[str, Any]] = {}
        problems = {}
        for conversation, group in sorted(_groups(controls).items()):
            try:
                own = nested(group)
                for model in ("", *self._settings.models):
                    self._profiles.get(model, [layers[""], own] if "" in layers else [own])
                layers[conversation] = own
            except ConfigError as error:
                problems[conversation] = str(error)
        return layers, problems

    def _adopt(self, controls: dict[str, Control]) -> None:
        self._controls = controls
        self._layers, problems = self._fit(controls.values())
        for conversation, problem in problems.items() - self.ignored.items():
            logger.warning(
                "ignoring the changed settings of %s: %r", conversation or "all conversations", problem
            )
        self.ignored = problems
        self._paused = {c.conversation for c in controls.values() if c.kind == "pause"}
        self._resets = {c.conversation: c.value for c in controls.values() if c.kind == "reset"}
        self._allowed = {}
        for c in (c for c in controls.values() if c.kind == "allow"):
            allowed = Repetition(**c.value["repetition"]), c.value["time"]
            self._allowed.setdefault(c.conversation, []).append(allowed)

    async def _load(self) -> None:
        revision = await self._store.get("meta", [_SPACE])
        # The slow reload covers a replica that died between a change and its revision.
        if revision == self._revision and self._loaded and time.monotonic() - self._loaded < _RELOAD_SECONDS:
            return
        controls = {}
        for key, value in (await self._store.scan(_SPACE)).items():
            try:
                fields = json.loads(value)
                controls[key] = Control(**fields | {"path": tuple(fields["path"])})
            except (ValueError, TypeError, KeyError):
                logger.warning("ignoring the stored control %r, which this release cannot read", key)
        self._revision, self._loaded = revision, time.monotonic()
        if controls != self._controls:
            self._adopt(controls)

    async def _poll(self) -> None:
        async with self._lock:
            try:
                await self._load()
            except StoreError:
                self._loaded = 0  # What was last seen stays in force.
            now = time.time()
            alive = {key: c for key, c in self._controls.items() if c.expires is None or c.expires > now}
            if len(alive) < len(self._controls):
                self._adopt(alive)

    async def _keep_polling(self) -> None:
        while True:
            await asyncio.sleep(_WORKER_POLL_SECONDS if self._settings.workers > 1 else POLL_SECONDS)
            await self._poll()
            if self._poller is None:
                return
