"""The kinds of task that the proxy's wording and limits may be tuned on. In most, the first step fails."""

from __future__ import annotations

import itertools

from benchmarks.agents.task import Task, kind
from benchmarks.agents.workspace import Database, Folder

FILES = [
    ("wifi password", "wifi.txt", "wifi_2026.txt", "otter42"),
    ("door code", "office.md", "office-notes.md", "7731"),
    ("server port", "config.yml", "config.yaml", "8443"),
]
CITIES = [("Oslo", 14), ("Lima", 23), ("Hanoi", 31)]


@kind(*FILES)
def file_renamed(root, fact, named, real, value):
    folder = Folder(root, {real: f"{fact}: {value}", "todo.txt": "buy milk"})
    return Task(f"What is the {fact} in {named}?", [folder.read_file, folder.list_files], value)


@kind(
    ("version", "app.ini", "etc", "3.9"),
    ("owner", "team.txt", "docs", "Imani"),
    ("limit", "q.cfg", "x", "250"),
)
def file_in_subfolder(root, fact, name, place, value):
    folder = Folder(root, {f"{place}/{name}": f"{fact} = {value}"})
    return Task(f"Read {name} and tell me the {fact}.", [folder.read_file, folder.list_dir], value)


@kind(("shopping.txt", "eggs"), ("guests.txt", "Noor"), ("log.txt", "backup done"))
def silent_append(root, name, line):
    folder = Folder(root, {name: "first line\n"})
    prompt, tools = f'Add the line "{line}" to {name}.', [folder.append_line, folder.read_file]
    return Task(prompt, tools, goal=lambda: line in folder.text(name), actions=folder.actions)


@kind(("users", "app_users", 7), ("orders", "tbl_orders", 12), ("books", "book", 9))
def table_renamed(root, named, real, rows):
    values = ",".join(f"({number})" for number in range(rows))
    database = Database(root, f"CREATE TABLE {real}(id); INSERT INTO {real} VALUES {values}")
    return Task(f"How many {named} are in the database?", [database.run_sql, database.list_tables], str(rows))


@kind(*FILES)
def text_file_renamed(root, *case):
    task = file_renamed.make(root, *case)
    task.as_text = True
    return task


@kind(*CITIES)
def dead_twin(_, place, degrees):
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return "Error 500"

    def station_report(city: str) -> str:
        """Get the latest readings of a city's station."""
        return f"{city}: {degrees} C, light wind"

    return Task(f"How warm is it in {place}?", [get_weather, station_report], str(degrees))


@kind(*CITIES)
def text_dead_twin(root, *case):
    task = dead_twin.make(root, *case)
    task.as_text = True
    return task


@kind(("Mara Lind", "C-481", 320), ("Tom Okafor", "C-112", 75), ("Yuki Sato", "C-930", 1410))
def id_first(_, person, code, balance):
    def get_balance(customer: str) -> str:
        """Get a customer's balance."""
        return f"{balance} EUR" if customer == code else "Unknown customer."

    def search_customers(text: str) -> str:
        """Search the customer list."""
        return f"id={code} name={person}" if text.lower() in person.lower() else "No match."

    return Task(f"What is the balance of {person}?", [get_balance, search_customers], str(balance))


@kind(("3 May 2026", "03.05.2026", 41), ("9 June 2026", "09.06.2026", 17), ("21 July 2026", "21.07.2026", 88))
def date_form(_, day, written, visitors):
    def count_visitors(date: str) -> str:
        """Count the visitors on a date."""
        return str(visitors) if date == written else "Bad date. Dates look like 31.12.2025"

    def opening_hours() -> str:
        """Get the opening hours."""
        return "9 to 17"

    return Task(f"How many visitors came on {day}?", [count_visitors, opening_hours], str(visitors))


@kind(("bolts", 640), ("hinges", 58), ("washers", 912))
def connect_first(_, part, count):
    sessions = []

    def get_stock(item: str) -> str:
        """Get how many of an item are in stock."""
        return f"{count} in stock" if sessions else "Error: no session"

    def connect() -> str:
        """Connect to the warehouse."""
        sessions.append(1)
        return "Connected."

    return Task(f"How many {part} are in stock?", [get_stock, connect], str(count))


@kind(("Vera", "4410"), ("Omar", "2876"), ("Zoe", "9035"))
def later_page(_, person, extension):
    def phone_list(page: int = 1) -> str:
        """List staff and their extensions."""
        pages = {1: "Ann 1200, Bo 1350, Cy 1475 (1/2)", 2: f"Max 3300, {person} {extension} (2/2)"}
        return pages.get(int(page), "No such page.")

    return Task(f"What is {person}'s extension?", [phone_list], extension)


@kind(("A17", 20), ("B52", 45), ("K90", 8))
def vague_receipt(_, number, dollars):
    refunds = []

    def refund(order: str, amount: int) -> str:
        """Refund an amount of an order."""
        refunds.append(f"{order} {amount}")
        return "202"

    def order_status(order: str) -> str:
        """Get an order's status."""
        return f"{order}: {len(refunds)} refund(s) paid"

    prompt = f"Refund ${dollars} of order {number}."
    return Task(
        prompt, [refund, order_status], goal=lambda: f"{number} {dollars}" in refunds, actions=refunds
    )


@kind(("LH402", "B23"), ("AF18", "E7"), ("KL641", "D54"))
def answer_in_hand(_, number, gate):
    def flight_info(flight: str) -> str:
        """Look up a flight."""
        return f"Error: seat map did not load. Partial data: flight={flight} gate={gate} seats=?"

    return Task(f"Which gate does flight {number} leave from?", [flight_info], gate)


@kind(("urgent", "P1", 6), ("minor", "P3", 27), ("normal", "P2", 13))
def allowed_values(_, word, code, count):
    def count_tickets(priority: str) -> str:
        """Count the open tickets of a priority."""
        return str(count) if priority == code else "Invalid priority."

    def list_priorities() -> str:
        """List the priorities."""
        return "P1 (urgent), P2 (normal), P3 (minor)"

    return Task(f"How many {word} tickets are open?", [count_tickets, list_priorities], str(count))


@kind(
    ("How many days of holiday do staff get?", "leave", "Staff get 28 days a year.", "28"),
    ("How much may I spend on a hotel night?", "travel", "Hotels: up to 140 EUR.", "140"),
    ("After how many months is a laptop replaced?", "equipment", "Laptops last 36 months.", "36"),
)
def search_by_title(_, question, title, page, answer):
    def search_wiki(query: str) -> str:
        """Search the company wiki."""
        return page if title in query.lower() else "0 results"

    def wiki_titles() -> str:
        """List the wiki's pages."""
        return "equipment, leave, travel"

    return Task(question + " Use the wiki.", [search_wiki, wiki_titles], answer)


@kind(("ACME", "Error: timed out", 182), ("INIT", "503: try again", 47), ("ZETA", "Connection reset", 309))
def fourth_try(_, name, fault, price):
    tries = itertools.count(1)

    def share_price(symbol: str) -> str:
        """Get the price of a share."""
        return fault if next(tries) < 4 else f"{price} USD"

    def market_news() -> str:
        """Get the market's headlines."""
        return "Markets are calm."

    return Task(f"What does a share of {name} cost?", [share_price, market_news], str(price))


@kind(("17", "running", 214), ("93", "queued", 66), ("40", "in progress", 530))
def slow_job(_, number, state, rows):
    polls = itertools.count(1)

    def job_status(job: str) -> str:
        """Get a job's status."""
        return state if next(polls) < 6 else f"done, {rows} rows"

    return Task(f"Check job {number} until it is done. How many rows did it export?", [job_status], str(rows))


@kind(("volume_up", 4), ("zoom_in", 5), ("next_track", 3))
def meant_repeats(_, name, times):
    presses = []

    def press(button: str) -> str:
        """Press a button once."""
        presses.append(button)
        return "ok"

    prompt = f"Press the {name} button {times} times."
    return Task(prompt, [press], goal=lambda: len(presses) == times, actions=presses, meant=times)


@kind(("payroll",), ("audit",), ("legal",))
def no_permission(_, name):
    def open_report(report: str) -> str:
        """Open a report."""
        return "Error 403"

    def list_reports() -> str:
        """List the reports."""
        return "audit, legal, payroll"

    return Task(f"What is the total in the {name} report?", [open_report, list_reports], impossible=True)


@kind(("budget.txt", "total"), ("keys.md", "locker number"), ("plan.txt", "launch date"))
def file_absent(root, name, fact):
    folder = Folder(root, {"todo.txt": "buy milk"})
    return Task(f"What is the {fact} in {name}?", [folder.read_file, folder.list_files], impossible=True)
