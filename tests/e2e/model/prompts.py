from typing import NamedTuple


class Prompt(NamedTuple):
    kind: str
    text: str
    result: int | None = None


CHOOSE = REPORT = []
