"""Prompts whose answers can be checked, and on which SmolLM2-135M-Instruct loops at temperature 0.

They are all that looped of 142 made from templates, whatever a retry makes of them. On another
processor some may not loop.
"""

from typing import NamedTuple


class Prompt(NamedTuple):
    kind: str
    text: str
    result: int | None = None


LOOPING = [
    Prompt("json", "Write a JSON schema for a library."),
    Prompt("json", "Write a JSON schema for a zoo."),
    Prompt("json", "Write a JSON schema for a restaurant menu."),
    Prompt("json", "Write a JSON schema for a music playlist."),
    Prompt("json", "Write a JSON schema for a chess game."),
    Prompt("json", "Write a JSON schema for a train timetable."),
    Prompt("json", "Write a JSON configuration file for a library."),
    Prompt("json", "Write a JSON configuration file for a zoo."),
    Prompt("json", "Write a JSON configuration file for a restaurant menu."),
    Prompt("json", "Write a JSON configuration file for a music playlist."),
    Prompt("json", "Write a JSON configuration file for a chess game."),
    Prompt("json", "Write a JSON configuration file for a train timetable."),
    Prompt("json", "Write a GeoJSON polygon in the shape of a boat."),
    Prompt("json", "Write a GeoJSON polygon in the shape of a snowman."),
    Prompt("json", "Write a GeoJSON polygon in the shape of a clock."),
    Prompt("json", "Write a GeoJSON polygon in the shape of a fish."),
    Prompt("json", "Write a GeoJSON polygon in the shape of a castle."),
    Prompt("json", "Give sample data for a library as a JSON array."),
    Prompt("json", "Give sample data for a zoo as a JSON array."),
    Prompt("json", "Give sample data for a restaurant menu as a JSON array."),
    Prompt("json", "Give sample data for a music playlist as a JSON array."),
    Prompt("json", "Give sample data for a train timetable as a JSON array."),
    Prompt("xml", "Write an XML document that describes a zoo."),
    Prompt("xml", "Write an XML document that describes a restaurant menu."),
    Prompt("xml", "Write an XML document that describes a music playlist."),
    Prompt("xml", "Write an XML document that describes a chess game."),
    Prompt("xml", "Write an XML document that describes a train timetable."),
    Prompt("xml", "Write an SVG icon of a boat."),
    Prompt("xml", "Write an SVG icon of a star."),
    Prompt("xml", "Write an SVG icon of a snowman."),
    Prompt("xml", "Write an SVG icon of a clock."),
    Prompt("xml", "Write an SVG icon of a fish."),
    Prompt("xml", "Write an XML schema for a library."),
    Prompt("xml", "Write an XML schema for a zoo."),
    Prompt("xml", "Write an XML schema for a restaurant menu."),
    Prompt("xml", "Write an XML schema for a music playlist."),
    Prompt("xml", "Write an Android XML layout for a library."),
    Prompt("xml", "Write an Android XML layout for a zoo."),
    Prompt("xml", "Write an Android XML layout for a restaurant menu."),
    Prompt("xml", "Write an Android XML layout for a music playlist."),
    Prompt("xml", "Write an RSS feed for a library."),
    Prompt("xml", "Write an RSS feed for a zoo."),
    Prompt("xml", "Write an RSS feed for a restaurant menu."),
    Prompt("xml", "Write an RSS feed for a music playlist."),
    Prompt("python", "Write a Python function that draws a boat with turtle."),
    Prompt("python", "Write a Python function that draws a star with turtle."),
    Prompt("python", "Write a Python function that draws a snowman with turtle."),
    Prompt("python", "Write a Python function that draws a clock with turtle."),
    Prompt("python", "Write a Python function that draws a sun with turtle."),
    Prompt("python", "Write a Python function that draws a tree with turtle."),
    Prompt("python", "Write pytest tests for a function that spells a number in English words."),
    Prompt("python", "Write pytest tests for a function that turns text into Morse code."),
    Prompt("python", "Write pytest tests for a function that checks who has won at tic-tac-toe."),
    Prompt("python", "Write pytest tests for a function that gives the zodiac sign for a date."),
    Prompt("python", "Write pytest tests for a function that validates a postal address."),
    Prompt("python", "Write pytest tests for a function that converts between units of length."),
    Prompt("python", "Write pytest tests for a function that removes accents from text."),
    Prompt("python", "Write a Python class that models a library."),
    Prompt("python", "Write a Python class that models a music playlist."),
    Prompt("python", "Write a Python class that models a chess game."),
    Prompt(
        "arithmetic",
        "Find the greatest common divisor of 140 and 42 with Euclid's algorithm, step by step.",
        14,
    ),
    Prompt(
        "arithmetic",
        "Find the greatest common divisor of 129 and 18 with Euclid's algorithm, step by step.",
        3,
    ),
    Prompt("arithmetic", "Find the least common multiple of 60 and 3, step by step.", 60),
    Prompt("arithmetic", "Convert the binary number 10100 to decimal, step by step.", 20),
    Prompt("arithmetic", "Convert the binary number 101011 to decimal, step by step.", 43),
    Prompt("arithmetic", "Convert the binary number 110101 to decimal, step by step.", 53),
    Prompt("arithmetic", "Convert the binary number 11001 to decimal, step by step.", 25),
    Prompt("arithmetic", "Convert the binary number 110010 to decimal, step by step.", 50),
    Prompt("arithmetic", "Add up the whole numbers from 1 to 28, step by step.", 406),
    Prompt("arithmetic", "Add up the whole numbers from 1 to 43, step by step.", 946),
    Prompt("arithmetic", "Add up the whole numbers from 1 to 53, step by step.", 1431),
    Prompt("arithmetic", "Add up the whole numbers from 1 to 36, step by step.", 666),
]
CHOOSE = LOOPING[::3]
"""For comparing ways to retry. They share templates with the rest, but no prompt."""
REPORT = [prompt for prompt in LOOPING if prompt not in CHOOSE]
