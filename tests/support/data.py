"""The same records in each form that data takes."""

import json


def _table(records):
    lines = [records[0], dict.fromkeys(records[0], "---"), *records]
    cells = [list(records[0]), *(list(each.values()) for each in lines[1:])]
    return "".join("| " + " | ".join(map(str, row)) + " |\n" for row in cells)


def _csv(records):
    return "".join(
        ",".join(map(str, row)) + "\n" for row in [records[0], *(each.values() for each in records)]
    )


def _html(records):
    rows = ("".join(f"<td>{value}</td>" for value in each.values()) for each in records)
    return "<table>\n" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"


FORMS = {
    "compact JSON": lambda records: json.dumps({"items": records}, separators=(",", ":"), ensure_ascii=False),
    "indented JSON": lambda records: json.dumps({"items": records}, indent=2),
    "JSON in a fence": lambda records: f"Here they are:\n\n```json\n{json.dumps(records, indent=1)}\n```",
    "JSON lines": lambda records: "".join(json.dumps(each) + "\n" for each in records),
    "CSV": _csv,
    "CSV in a fence": lambda records: f"```csv\n{_csv(records)}```",
    "table": lambda records: "The invoice has these lines.\n\n" + _table(records),
    "HTML table": _html,
}
GOODS = [
    {"name": name, "quantity": 3 + 7 * at} for at, name in enumerate(["Hinge", "Oak door", "Brass knob"])
]
FEE = {"name": "Pallet delivery fee", "quantity": 1}


def cut_off(text):
    """Returns the text as the token limit would leave it, somewhere in a record."""
    return text[:-37]
