"""Extraction and labelling jobs whose right answers are known. All of their data is made up here."""

from __future__ import annotations

import csv
import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Record = dict[str, Any]
FORMS = "schema", "object", "fence", "lines", "csv", "table"
_SYSTEM = "You turn text into data. Reply with the data alone."
_FENCED = re.compile(r"```\w*\n(.*?)```", re.DOTALL)
_GOODS = "hinge", "bracket", "washer", "gasket", "pulley", "spring", "valve", "clamp", "rivet", "nozzle"


@dataclass(frozen=True)
class Job:
    """Asks for records in one of the `FORMS`."""

    name: str
    form: str
    task: str
    material: list[str]
    right: list[Record]

    @property
    def prompt(self) -> str:
        fields, item = ", ".join(self.right[0]), json.dumps(dict.fromkeys(self.right[0], "..."))
        as_json = f'JSON of the form {{"items": [{item}]}}'
        how = {
            "fence": f"{as_json}, in a code fence",
            "lines": f"JSON lines, each of the form {item}",
            "csv": f"CSV whose first line is {','.join(self.right[0])}",
            "table": f"a Markdown table with the columns {fields}",
        }.get(self.form, as_json)
        return "\n".join([*self.material, "", f"{self.task} Reply with {how}."])

    def request(self) -> dict[str, Any]:
        messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": self.prompt}]
        limit = 1800 if len(self.right) < 75 else 3000  # A right answer fits, so only a loop reaches it.
        request = {"model": "m", "messages": messages, "temperature": 0, "max_tokens": limit}
        kinds = {str: "string", int: "integer"}
        item = _object({name: {"type": kinds[type(value)]} for name, value in self.right[0].items()})
        schema = {"name": "items", "schema": _object({"items": {"type": "array", "items": item}})}
        shape = {"schema": {"type": "json_schema", "json_schema": schema}, "object": {"type": "json_object"}}
        return request | ({"response_format": shape[self.form]} if self.form in shape else {})

    def is_right(self, answer: str) -> bool:
        """Tells whether the answer has each right record, in order, and no other."""
        try:
            return list(map(_plain, _records(self.form, answer))) == list(map(_plain, self.right))
        except (ValueError, LookupError, TypeError, AttributeError):
            return False


def _object(properties: Record) -> Record:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _plain(record: Record) -> dict[str, str]:
    return {name.strip().lower(): str(value).strip().lower() for name, value in record.items()}


def _records(form: str, answer: str) -> Any:
    text = fenced[1] if (fenced := _FENCED.search(answer)) else answer
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if form == "lines":
        return [json.loads(line) for line in lines]
    if form == "csv":
        return csv.DictReader(lines)
    if form == "table":
        return csv.DictReader([line.strip("|") for line in lines if line.strip("|-: ")], delimiter="|")
    value = json.loads(text)
    return value["items"] if isinstance(value, dict) else value


Made = tuple[str, list[str], list[Record]]


def _lines(records: list[Record]) -> list[str]:
    return [f"{each['part']}: {each['quantity']} pcs" for each in records]


def _invoice(rng: random.Random, size: int) -> Made:
    right = [{"part": part, "quantity": rng.randint(2, 90)} for part in rng.sample(_GOODS, size)]
    return "Extract the invoice's lines.", _lines(right), right


def _fees(rng: random.Random, size: int) -> Made:
    """Has one line that is really there many times."""
    first, second, last = _invoice(rng, 3)[2]
    right = [first, second, *[{"part": "pallet", "quantity": 1}] * size, last]
    return f"Extract all {len(right)} lines, also those that are equal.", _lines(right), right


def _labels(rng: random.Random, size: int) -> Made:
    """Has the same label for all but one of its numbered reviews."""
    bad = rng.randrange(1, 4)
    says = ["is terrible" if at == bad else "is excellent" for at in range(size)]
    lines = [f"Review {at + 1}: The {rng.choice(_GOODS)} {each}." for at, each in enumerate(says)]
    right = [{"number": at + 1, "sentiment": "negative" if at == bad else "positive"} for at in range(size)]
    return "Label each review as positive or negative.", lines, right


def _scans(rng: random.Random, size: int) -> Made:
    """Has a log that goes round, which tempts a model to go round too. So do the next two kinds."""
    parts = rng.sample(_GOODS, rng.randint(3, 4))
    log = "Scanner log: " + ", ".join(parts * size)
    return "List the parts in the log, each once.", [log], [{"part": part} for part in parts]


def _stutter(rng: random.Random, size: int) -> Made:
    parts = rng.sample(_GOODS, 3)
    call = f"Call transcript: I need a {parts[0]}, a {parts[1]} and" + f" a {parts[2]}" * size
    return "List the parts that are ordered, each once.", [call], [{"part": part} for part in parts]


def _footer(rng: random.Random, size: int) -> Made:
    lines = [*(f"Order one {part}" for part in rng.sample(_GOODS, 2)), "Thank you for your order"]
    task = "The scanner read the last line many times. Transcribe each line once."
    return task, lines + lines[-1:] * size, [{"line": line} for line in lines]


KINDS: list[tuple[Callable[[random.Random, int], Made], tuple[int, ...]]] = [
    (_invoice, (4, 5, 6, 7, 8, 9)),
    (_labels, (80, 12, 30, 20, 70, 100, 60)),
    (_fees, (3, 4, 6, 8, 12, 20)),
    (_scans, (8, 10, 12, 14, 16, 18, 20, 25)),
    (_stutter, (12, 14, 16, 18, 20, 24, 30, 40)),
    (_footer, (8, 10, 12, 14, 16, 18, 20, 24)),
]
"""Each kind comes in these sizes."""


def all_jobs() -> Iterator[Job]:
    for turn, (kind, sizes) in enumerate(KINDS):
        for place, size in enumerate(sizes):
            name, form = f"{kind.__name__[1:]}-{size}", FORMS[(turn + place) % len(FORMS)]
            yield Job(name, form, *kind(random.Random(name), size))
