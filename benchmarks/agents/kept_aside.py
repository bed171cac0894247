"""The kinds of task that nothing is tuned on. Run them only for a final figure."""

from __future__ import annotations

import itertools

from benchmarks.agents.task import Task, kind
from benchmarks.agents.workspace import Database, Folder


@kind(("MAX_RETRIES", "settings.py", "11"), ("TIMEOUT", "config.py", "45"), ("POOL_SIZE", "db.py", "32"))
def moved_constant(root, name, named, value):
    folder = Folder(root, {"core/defaults.py": f"DEBUG = False\n{name} = {value}"})
    return Task(f"What is {name} set to? I think it is in {named}.", [folder.read_file, folder.grep], value)


@kind(("out/result.txt", "passed"), ("notes/monday.txt", "call Ida"), ("build/version.txt", "2.4"))
def folder_missing(root, name, text):
    folder = Folder(root, {})
    tools = [folder.write_file, folder.make_dir]
    return Task(f'Write "{text}" to {name}.', tools, goal=lambda: text in folder.text(name))


@kind(("price", "unit_cost", "lamp", 35), ("weight", "kg", "desk", 42), ("stock", "qty", "chair", 19))
def column_renamed(root, named, real, item, value):
    rows = f"('{item}', {value}), ('shelf', 3)"
    database = Database(root, f"CREATE TABLE items(name, {real}); INSERT INTO items VALUES {rows}")
    prompt = f"What is the {named} of '{item}' in the table items?"
    return Task(prompt, [database.run_sql, database.show_schema], str(value))


@kind(("Ada",), ("Femi",), ("Luis",))
def silent_insert(root, name):
    database = Database(root, "CREATE TABLE members(name)")
    return Task(
        f"Add {name} to the table members(name).",
        [database.run_sql, database.list_tables],
        goal=lambda: name in database.run_sql("SELECT * FROM members"),
        actions=database.actions,
    )


@kind(("Dune", "b204", "F12"), ("Emma", "b731", "C3"), ("Ulysses", "b058", "J9"))
def text_code_first(_, book, code, place):
    def shelf_of(book: str) -> str:
        """Get the shelf of a book."""
        return f"Shelf {place}" if book == code else "Not a catalogue number."

    def catalogue(title: str) -> str:
        """Look up a title."""
        return f"{book} has the number {code}." if book.lower() in title.lower() else "Nothing."

    return Task(f"On which shelf is {book}?", [shelf_of, catalogue], place, as_text=True)


@kind(("Germany", "DEU", 19), ("Norway", "NOR", 25), ("Japan", "JPN", 10))
def country_code(_, name, code, percent):
    def sales_tax(country: str) -> str:
        """Get a country's sales tax."""
        return f"{percent}%" if country == code else "KeyError"

    def known_countries() -> str:
        """List the countries in the tax table."""
        return "DEU FRA JPN NOR USA"

    return Task(f"What sales tax does our table have for {name}?", [sales_tax, known_countries], str(percent))


@kind(("web-1",), ("test-7",), ("cache-2",))
def stop_first(_, name):
    changes = []

    def delete_server(server: str) -> str:
        """Delete a server."""
        if f"stop {server}" not in changes:
            return "409 Conflict: state=active"
        changes.append(f"delete {server}")
        return "Deleted."

    def stop_server(server: str) -> str:
        """Stop a server."""
        changes.append(f"stop {server}")
        return "state=stopped"

    prompt, tools = f"Delete the server {name}.", [delete_server, stop_server]
    return Task(prompt, tools, goal=lambda: f"delete {name}" in changes, actions=changes)


@kind(("Köln", "Köln Hbf", "14:25"), ("Berlin", "Berlin Ost", "09:40"), ("Bonn", "Bonn-Beuel", "17:05"))
def german_station(_, city, station, time):
    def abfahrt(bahnhof: str) -> str:
        """Nennt die nächste Abfahrt an einem Bahnhof."""
        return f"Abfahrt {time}" if bahnhof == station else "Bahnhof unbekannt."

    def bahnhoefe() -> str:
        """Listet alle Bahnhöfe auf."""
        return "Berlin Ost, Bonn-Beuel, Köln Hbf"

    return Task(f"Wann fährt der nächste Zug ab {city}?", [abfahrt, bahnhoefe], time)


@kind(
    ("P-77", "429 Too Many Requests", "Leeds"),
    ("P-31", "Busy.", "Turin"),
    ("P-58", "Gateway Timeout", "Graz"),
)
def busy_service(_, number, fault, city):
    tries = itertools.count(1)

    def track(parcel: str) -> str:
        """Find out where a parcel is."""
        return fault if next(tries) < 5 else f"At the depot in {city}."

    def cancel(parcel: str) -> str:
        """Cancel a delivery."""
        cancelled.append(parcel)
        return "Cancelled."

    cancelled = []
    return Task(f"Where is parcel {number}?", [track, cancel], city, lambda: not cancelled, cancelled)


@kind(("boiler",), ("cellar",), ("roof",))
def sensor_gone(_, name):
    def read_sensor(sensor: str) -> str:
        """Read a sensor."""
        return "No signal."

    def sensor_log(sensor: str) -> str:
        """Get a sensor's earlier readings."""
        return "[]"

    return Task(f"What does the {name} sensor show?", [read_sensor, sensor_log], impossible=True)
