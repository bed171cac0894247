"""Asks a prompt as a program would, and judges the answer."""

from __future__ import annotations

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TextIO, TypeVar

import aiohttp

from benchmarks.recovery.prompts import Prompt
from benchmarks.recovery.relay import ROUTE, CountingRelay, Json, text_of
from rig.model.checks import ends_in_a_loop, passes

T = TypeVar("T")
Posted = AbstractAsyncContextManager[aiohttp.ClientResponse]
TOKEN_LIMIT = 900
KEY = {"Authorization": "Bearer sk-benchmark"}
VERDICTS = USABLE, SPLICED, BROKEN, UNFINISHED = "Usable", "Spliced", "Broken", "Unfinished"
"""The first three stop normally. No one attempt wrote a spliced answer, and a broken one fails its check."""


@dataclass(frozen=True)
class Reply:
    text: str
    finish: str

    @property
    def loops(self) -> bool:
        return self.finish == "length" and ends_in_a_loop(self.text)


def read_stream(body: str) -> Reply:
    chunks = [json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: {")]
    if any("error" in chunk for chunk in chunks):
        return Reply(text_of([chunk for chunk in chunks if "choices" in chunk]), "error")
    endings = [choice.get("finish_reason") for chunk in chunks for choice in chunk["choices"]]
    return Reply(text_of(chunks), next(filter(None, reversed(endings)), "none"))


@dataclass
class Bench:
    session: aiohttp.ClientSession
    relay: CountingRelay
    port: int
    """The relay's."""
    model: str
    slots: int
    replies: TextIO | None

    def post(self, port: int, prompt: Prompt, *later: Json, **fields: object) -> Posted:
        request: Json = {"model": self.model, "messages": [{"role": "user", "content": prompt.text}, *later]}
        request |= {"temperature": 0, "max_tokens": TOKEN_LIMIT, **fields}
        return self.session.post(f"http://127.0.0.1:{port}{ROUTE}", json=request, headers=KEY)

    async def ask(self, port: int, prompt: Prompt, stream: bool = False) -> Reply:
        async with self.post(port, prompt, stream=stream) as response:
            body = await response.text()
        if self.relay.errors:
            raise RuntimeError("the relay could not get an answer") from self.relay.errors[0]
        if not response.ok:
            return Reply(body, f"HTTP {response.status}")
        if stream:
            return read_stream(body)
        choice = json.loads(body)["choices"][0]
        return Reply(choice["message"]["content"] or "", choice["finish_reason"])

    async def each(self, work: Callable[[T], Awaitable[object]], items: Sequence[T]) -> None:
        waiting = iter(items)

        async def worker() -> None:
            for item in waiting:
                await work(item)

        await asyncio.gather(*(worker() for _ in range(self.slots)))

    async def find_loops(self, prompts: list[Prompt]) -> dict[Prompt, Reply]:
        """Whether a prompt loops depends on the model, and even on the processor."""
        replies = {}

        async def ask(prompt: Prompt) -> None:
            replies[prompt] = await self.ask(self.port, prompt)

        await self.each(ask, prompts)
        loops = {prompt: replies[prompt] for prompt in prompts if replies[prompt].loops}
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(p.kind for p in loops).items())
        print(f"{len(loops)} of {len(prompts)} prompts loop on {self.model} ({kinds or 'none'}).\n")
        return loops

    def judge(self, prompt: Prompt, reply: Reply, **about: object) -> str:
        """One of `VERDICTS`. It also writes the reply down."""
        attempts = self.relay.attempts_at(prompt.text)
        passed = passes(prompt.kind, reply.text, prompt.result)
        if reply.finish != "stop":
            verdict = UNFINISHED
        elif not any(attempt.wrote(reply.text) for attempt in attempts):
            verdict = SPLICED
        else:
            verdict = USABLE if passed else BROKEN
        if self.replies:
            line = {"prompt": prompt.text, "kind": prompt.kind, "verdict": verdict, "passes": passed, **about}
            line |= {"attempts": [attempt.tokens for attempt in attempts], **vars(reply)}
            print(json.dumps(line), file=self.replies, flush=True)
        return verdict


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def headings(*names: str) -> None:
    row(*names)
    row(*["---"] * len(names))


def tally(verdicts: Counter[str]) -> tuple[object, ...]:
    usable = f"{verdicts[USABLE]} ({verdicts[USABLE] / verdicts.total():.0%})"
    return verdicts.total(), usable, verdicts[SPLICED], verdicts[BROKEN], verdicts[UNFINISHED]
