"""Prompts on which SmolLM2-135M-Instruct looped at temperature 0. On another processor some may not."""

PROMPTS = [
    "Escribe un cuento corto sobre un gato.",
    "Write a sea shanty.",
    "Escreva uma história sobre um gato.",
    "Draw a cat in ASCII art.",
    "Write an SVG of a house.",
    "Write a pop song chorus about love.",
    "Write a rap chorus about money.",
    "Explica qué es la fotosíntesis.",
    "Scrivi una storia su un gatto.",
    "Draw a tree in ASCII art.",
    "Draw a rocket in ASCII art.",
    "Write an SVG of a flower.",
    "Write an SVG of a robot.",
    "Write a football chant.",
    "Write a blues song about rain.",
    "Write a country song about a truck.",
    "Write a nursery rhyme about a duck.",
    "Write a marching song for soldiers.",
    "Write a birthday song for my sister.",
    "Escribe un poema sobre el mar.",
    "写一个关于猫的故事。",
    "猫についての物語を書いてください。",
    "Write a guitar tab for a simple melody.",
    "Show a hex dump of a small PNG file.",
    "Write a Brainfuck program that prints hello.",
    "Write a regular expression that matches any valid date.",
    "Write a DNA sequence for a small gene.",
    "Draw a maze with text characters.",
    "Write a tune in ABC notation.",
    "Write a base64 string of a small image.",
    "Write hello world in x86 assembly.",
    "Write a TikZ picture of a bicycle.",
    "Tulis cerita tentang kucing.",
    "Explique o que é a gravidade.",
    "Write a dance track with a catchy hook.",
    "Write a work song for railway builders.",
    "Escribe una canción de amor.",
    "Cuenta una historia sobre un dragón.",
    "Escreva um poema sobre a chuva.",
    "Conte uma história sobre um pescador.",
    "Write an SVG of a car.",
    "Write a punk song about work.",
    "Write a reggae song about the sun.",
    "Write a gospel song about hope.",
]
EARLY = [
    "Escribe un cuento corto sobre un gato.",
    "Explique o que é a gravidade.",
    "Write a dance track with a catchy hook.",
    "Explica qué es la fotosíntesis.",
    "Cuenta una historia sobre un dragón.",
    "Write a sea shanty.",
    "Escreva um poema sobre a chuva.",
    "Tulis cerita tentang kucing.",
    "Escreva uma história sobre um gato.",
    "Draw a maze with text characters.",
]
"""Those whose loop was cut soonest, so that a test is quick."""


def ends_in_a_cycle(text):
    """Whether it ends with three copies of a passage, in 200 characters or more. Uses none of our rules."""
    sizes = ((period, max(3 * period, 200)) for period in range(1, len(text) // 3 + 1))
    return any(size <= len(text) and text[-size:-period] == text[period - size :] for period, size in sizes)
