"""Message templates: ours, and the user's in their place."""

from __future__ import annotations

import functools
import re
import tomllib
from collections.abc import Mapping
from importlib import resources

from loopbreak.settings.errors import SettingError
from loopbreak_detectors.config import all_rules, suggest

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_OWN: dict[str, tuple[str, ...]] = {
    "MSG_SUFFIX": (),
    "MSG_CONSECUTIVE_LOOP": ("count",),
    "MSG_NOT_EXECUTED": (),
    "MSG_IF_INTENDED": ("phrase",),
    "MSG_HELD_BACK": (),
    "MSG_CALLS_NOT_RUN": ("names",),
    "MSG_REPORT": (),
    "MSG_CUT": (),
    "MSG_CONTINUE": (),
    "MSG_REASONING_SO_FAR": ("reasoning",),
    "MSG_TRIMMED": (),
    "MSG_LEARNED_FIX": ("fix",),
    "MSG_ADVICE": ("advice",),
    "MSG_ADVICE_USED": (),
    "MSG_FINISH": (),
    "MSG_FINISH_BY_TOOL": ("tool",),
    "MSG_NO_ADVICE": (),
    "MSG_HALT": ("rule", "summary", "tools"),
    "MSG_CHECK_TOOLS": (),
    "MSG_STOPPED": (),
    "MSG_JUDGE": (),
    "MSG_BUDGET_LOW": ("summary",),
    "MSG_BUDGET_SPENT": ("summary", "setting"),
}


@functools.cache
def placeholders() -> dict[str, tuple[str, ...]]:
    """Every template's name, with the placeholders that it may use."""
    return {name: names for rule in all_rules().values() for name, names in rule.messages.items()} | _OWN


@functools.cache
def defaults() -> dict[str, str]:
    """Our wording of every template."""
    texts: dict[str, str] = {}
    for file in (resources.files("loopbreak.settings") / "messages").iterdir():
        if file.name.endswith(".toml"):
            texts |= tomllib.loads(file.read_text(encoding="utf-8"))
    return texts


class Templates:
    """`given` has names in our spelling. Raises SettingError for an empty text or an unknown placeholder."""

    def __init__(self, given: Mapping[str, str]) -> None:
        self._texts = dict(defaults())
        for name, text in given.items():
            known = placeholders()[name]
            if not text.strip() and name != "MSG_SUFFIX":
                raise SettingError(("messages", name), "must not be empty")
            for word in _PLACEHOLDER.findall(text):
                if word not in known:
                    hint = suggest(word, known) if known else "this template has none"
                    raise SettingError(("messages", name), f"unknown placeholder '{{{word}}}'; {hint}")
            self._texts[name] = text

    def fill(self, name: str, values: Mapping[str, object] | None = None) -> str:
        """One template. Values are inserted as text, and never read as templates themselves."""
        given = values or {}
        return _PLACEHOLDER.sub(lambda match: str(given.get(match[1], match[0])), self._texts[name])

    def note(self, *parts: str) -> str:
        """A note to the model: these paragraphs, then the suffix."""
        return "\n\n".join(part for part in (*parts, self._texts["MSG_SUFFIX"].strip()) if part)
