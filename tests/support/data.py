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


def _written(record, head="", tail=""):
    return lambda records: head + "".join(record.format(**each) for each in records) + tail


OTHER_FORMS = {
    "YAML": _written("  - name: {name}\n    quantity: {quantity}\n", "Here:\n\n```yaml\nitems:\n", "```"),
    "XML": _written(
        "  <line_item>\n    <name>{name}</name>\n    <quantity>{quantity}</quantity>\n  </line_item>\n",
        "<items>\n",
        "</items>",
    ),
    "XML on one line": _written('<item name="{name}" quantity="{quantity}"/>', "<items>", "</items>"),
    "SQL": _written("INSERT INTO items (name, quantity) VALUES ('{name}', {quantity});\n"),
    "SQL on one line": _written("('{name}', {quantity}), ", "INSERT INTO items VALUES ", "('End', 0);"),
    "TOML": _written('[[items]]\nname = "{name}"\nquantity = {quantity}\n\n'),
    "Python": _written('    Item(name="{name}", quantity={quantity}),\n', "```python\nitems = [\n", "]\n```"),
    "JavaScript": _written("  {{ name: '{name}', quantity: {quantity} }},\n", "const items = [\n", "];"),
    "Markdown list": _written("- **{name}**: {quantity}\n", "The invoice has these lines.\n\n"),
    "blocks": _written("Name: {name}\nQuantity: {quantity}\n\n"),
    "LaTeX": _written("{name} & {quantity} \\\\\n\\hline\n", "\\begin{tabular}{lr}\n", "\\end{tabular}"),
    "iCalendar": _written(
        "BEGIN:VTODO\r\nSUMMARY:{name}\r\nPRIORITY:{quantity}\r\nEND:VTODO\r\n",
        "BEGIN:VCALENDAR\r\n",
        "END:VCALENDAR",
    ),
    "sentences": _written("We were charged for {quantity} of {name}.\n"),
}
"""No reader knows these forms, so only the request shows that they are records."""
GOODS = [
    {"name": name, "quantity": 3 + 7 * at} for at, name in enumerate(["Hinge", "Oak door", "Brass knob"])
]
FEE = {"name": "Pallet delivery fee", "quantity": 1}


def cut_off(text):
    """Returns the text as the token limit would leave it, somewhere in a record."""
    return text[:-37]


def listing(records):
    """Returns a prompt with a line for each record."""
    return "Convert this invoice.\n" + "".join(f"{each['quantity']} x {each['name']}\n" for each in records)
