"""Ways to retry after a loop, tried on the model with no proxy."""

from __future__ import annotations

import functools
from collections import Counter
from dataclasses import dataclass

from benchmarks.recovery.client import VERDICTS, Bench, Reply, headings, read_stream, row, tally
from benchmarks.recovery.prompts import Prompt
from benchmarks.recovery.relay import Json
from loopbreak_detectors import StreamWatcher, scan

BUDGET = 2
"""As in the proxy, a retry is made again only if it loops."""
NOTE = (
    "Your answer began to repeat itself and was cut off. "
    "Continue exactly where it stops, without repeating anything, and finish it."
)


@dataclass(frozen=True)
class Strategy:
    temperature: float
    penalty: float
    """For both presence and frequency."""
    shown: str = ""
    """How the model sees its answer up to one copy of the loop: as a "prefill", with a "note", or not."""

    def messages(self, kept: str) -> list[Json]:
        said = {"role": "assistant", "content": kept}
        return {"": [], "prefill": [said], "note": [said, {"role": "user", "content": NOTE}]}[self.shown]

    def sampling(self) -> Json:
        penalties = dict.fromkeys(["presence_penalty", "frequency_penalty"], self.penalty)
        return {"temperature": self.temperature} | (penalties if self.penalty else {})


STRATEGIES = {
    f"{shown or 'fresh'}-{temperature}-{penalty}": Strategy(temperature, penalty, shown)
    for temperature, penalty, shown in [
        (0.7, 0.6, ""),
        (0.7, 0.3, ""),
        (0.7, 0, ""),
        (0.4, 0.3, ""),
        (1.0, 0.3, ""),
        (1.0, 0, ""),
        (0.7, 0.6, "prefill"),
        (0.7, 0.3, "prefill"),
        (0.7, 0.6, "note"),
    ]
}


async def retry(bench: Bench, prompt: Prompt, kept: str, strategy: Strategy) -> Reply:
    """Hangs up when a rule finds a loop."""
    watcher, text, finish = StreamWatcher(prompt=prompt.text), "", "none"
    if strategy.shown == "prefill":
        watcher.feed("content", kept)
    later = strategy.messages(kept)
    async with bench.post(bench.port, prompt, *later, stream=True, **strategy.sampling()) as response:
        response.raise_for_status()
        async for line in response.content:
            piece = read_stream(line.decode())
            text += piece.text
            if watcher.feed("content", piece.text):
                return Reply(text, "loop")
            if piece.finish != "none":
                finish = piece.finish
    restarted = strategy.shown == "note" and text.startswith(kept)
    return Reply(kept + text if strategy.shown and not restarted else text, finish)


async def compare(bench: Bench, loops: dict[Prompt, Reply], names: list[str], seeds: list[int]) -> None:
    # A loop that no rule finds is never retried, so it says nothing about a strategy.
    kept = {}
    for prompt, reply in loops.items():
        if (hits := scan(reply.text, prompt=prompt.text)) and (span := hits[0].span):
            kept[prompt] = reply.text[: span.keep]
    print(f"The rules find {len(kept)} of these loops.\n")
    if not kept:
        return

    async def recover(name: str, seed: int, verdicts: Counter[str], prompt: Prompt) -> None:
        for _ in range(BUDGET):
            reply = await retry(bench, prompt, kept[prompt], STRATEGIES[name])
            if reply.finish != "loop":
                break
        verdicts[bench.judge(prompt, reply, strategy=name, seed=seed)] += 1

    headings("Strategy", "Loops", *VERDICTS, "Retries", "Retry tokens for each loop")
    for name in names:
        verdicts: Counter[str] = Counter()
        tokens: list[int] = []
        for seed in seeds:
            bench.relay.begin(seed)
            await bench.each(functools.partial(recover, name, seed, verdicts), list(kept))
            tokens += [attempt.tokens for attempt in bench.relay.attempts]
        row(name, *tally(verdicts), len(tokens), round(sum(tokens) / verdicts.total()))
