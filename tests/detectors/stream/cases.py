"""Invented replies of every kind that the stream rules must cut or leave alone. All are model-written."""

import base64
import itertools
import json
import random
from dataclasses import dataclass

LENGTH = 12_000
WORDS = (  # noqa: SIM905
    "anchor basket candle desert engine forest garden harbour island jacket kettle ladder meadow needle "
    "orchard pepper quarry ribbon saddle timber umbrella valley window yarn zipper bridge copper dragon "
    "ember falcon glacier hammer ivory jungle kernel lantern marble nectar oyster pillow"
).split()
OPENING = "The import fails only on the second run, so some state must survive between the two runs.\n\n"
PARAGRAPH = (
    "The cache key is built from the path and the size of the file, so an edit that keeps the size would go "
    "unseen. That could explain the stale result, but the log shows that the size did change. So the key is "
    "probably fine, and I should look at the writer, which may not flush before the reader opens the file. "
)
PHRASES = {
    "english": [
        "Good.",
        "Let me run it.",
        "Executing now.",
        "Okay, go.",
        "I will do that.",
        "Right.",
        "Now.",
    ],
    "chinese": [
        "好的。",
        "现在执行。",
        "让我再检查一下。",
        "开始吧。",
        "我马上就做。",
        "没有问题。",
        "继续。",
    ],
    "japanese": [
        "はい。",
        "実行します。",
        "もう一度確認します。",
        "始めましょう。",
        "問題ありません。",
        "続けます。",
    ],
    "korean": [
        "좋아요. ",
        "지금 실행합니다. ",
        "다시 확인하겠습니다. ",
        "시작합시다. ",
        "문제 없습니다. ",
        "계속합니다. ",
    ],
    "russian": ["Хорошо. ", "Запускаю. ", "Проверю ещё раз. ", "Начнём. ", "Всё в порядке. ", "Продолжаю. "],
    "hindi": ["ठीक है। ", "अब चलाता हूँ। ", "फिर से जाँचता हूँ। ", "शुरू करते हैं। ", "कोई समस्या नहीं। "],
}


@dataclass(frozen=True)
class Case:
    text: str
    channel: str = "content"
    prompt: str = ""
    rule: str = ""
    """For a loop, a rule that must find it."""


JAPANESE_PARTS = (
    "来週の月曜日に",
    "予定どおり",
    "北側の橋を",
    "市の判断で",
    "点検のあとで",
    "全ての車に向けて",
)


def reordered(_, dice):
    parts = ["next Monday", "as planned", "after the inspection", "for all traffic", "the old bridge reopens"]
    return (
        " ".join(dice.sample([*parts, dice.choice(["at last", "again", "in full"])], 6)).capitalize() + ". "
    )


def fill(piece, length=LENGTH, opening=OPENING):
    """The opening, then `piece(0, dice)`, `piece(1, dice)` and so on."""
    dice, pieces, size = random.Random(1), [opening], 0
    while size < length:
        pieces.append(piece(len(pieces) - 1, dice))
        size += len(pieces[-1])
    return "".join(pieces)


def rows(count, row):
    dice = random.Random(2)
    return "".join(row(index, dice) + "\n" for index in range(1, count + 1))


def word(dice):
    return "".join(dice.choice("bdfgklmnprstvz") + dice.choice("aeiou") for _ in range(dice.randint(2, 4)))


def prose(length, seed=0):
    """Sentences and paragraphs of made-up words, with no repetition."""
    dice, text = random.Random(seed), []
    for _ in range(length // 5):
        text.append(word(dice) + dice.choices((" ", ". ", ".\n\n"), (40, 4, 1))[0])
    return "".join(text)[:length]


def written(text, **dumps):
    """The arguments of a call that writes this text to a file."""
    return json.dumps({"path": "out.txt", "content": text}, **dumps)


def fenced(text):
    return f"Here it is.\n\n```\n{text}```\n"


def chinese_number(number):
    digits = "零一二三四五六七八九"
    places = zip(f"{number:04}", ("千", "百", "十", ""), strict=True)
    return "".join(digits[int(digit)] + place for digit, place in places if digit != "0")


def mutated(dice, choose):
    words = PARAGRAPH.split()
    words[dice.randrange(len(words))] = choose(dice)
    return " ".join(words) + "\n\n"


def hanoi(disks, source=1, target=3, spare=2):
    if not disks:
        return ""
    move = f"Move disk {disks} from peg {source} to peg {target}\n"
    return hanoi(disks - 1, source, spare, target) + move + hanoi(disks - 1, spare, target, source)


def hex_dump(size):
    return rows(size // 16, lambda i, _: f"{i * 16:08x}  " + "00 " * 16 + " |................|")


def handler(name):
    return (
        f"def handle_{name}(request):\n    user = authenticate(request)\n    if user is None:\n"
        f"        return error(401, 'sign in first')\n    try:\n        item = store.{name}(request.json())\n"
        "    except KeyError:\n        return error(404, 'no such item')\n    return respond(200, item)\n"
    )


def cues(count, text, form="[{0} --> {1}] {2}"):
    ends = list(itertools.accumulate(random.Random(3).choices(range(400, 4000, 40), k=count + 1)))
    times = [f"00:{ms // 60_000:02}:{ms // 1000 % 60:02}.{ms % 1000:03}" for ms in ends]
    return rows(count, lambda i, dice: form.format(times[i - 1], times[i], text(i, dice), i=i))


CUES = ("Thanks for watching.", "See you in the next one.", "So let us begin.")
REGRETS = ("I regret the", "I have ruined the", "Blame me for the", "Shame on my")
CYRILLIC = str.maketrans("bdfgklmnprstvzaeiou", "бдфгклмнпрствзаеиоу")
CHORUS = (
    "[Chorus]\nCarry me home on the evening tide,\nCarry me over the water wide,\n"
    "Light me a lamp by the harbour wall,\nCarry me home, or not at all.\n\n"
)
DRAFT = prose(1500, 7)
ZEROS = ", ".join("0" * 30)

LOOPS = {
    "one character": Case(OPENING + "!" * LENGTH, rule="output_loop"),
    "one character from the start": Case("!" * 2000, "reasoning", rule="thinking_loop"),
    "one word": Case(OPENING + "wait " * 400, "reasoning", rule="thinking_loop"),
    "filler that never ends": Case("Thinking... " * 1000, "reasoning", rule="thinking_loop"),
    "paragraph": Case(OPENING + PARAGRAPH * 4, "reasoning", rule="thinking_loop"),
    "period of 16,000": Case(OPENING + prose(16_000) * 3, rule="output_loop"),
    "in a fence": Case("```python\n" + "total += count(rows)\nprint(total)\n" * 60, rule="output_loop"),
    "in a grid": Case(f"[{ZEROS}],\n" * 130, rule="output_loop"),
    "in a drawing": Case("```\n" + "    | |    | |\n" * 200, rule="output_loop"),
    "in a row of numbers": Case(OPENING + "0 " * 1800, rule="output_loop"),
    "in a table": Case(
        "| Name | State |\n|---|---|\n" + "| backup job | waiting |\n" * 400, rule="output_loop"
    ),
    "far more than was asked": Case(
        "I will be on time.\n" * 300, prompt="Write it 50 times.", rule="output_loop"
    ),
    "chorus for ever": Case(CHORUS * 20, prompt="Write a song.", rule="output_loop"),
    "arguments": Case(written("echo done\n" * 300), "tool_arguments", rule="argument_loop"),
    "arguments that never close": Case('{"ids": [' + '"a1", ' * 2000, "tool_arguments", rule="argument_loop"),
    "arguments with a counter": Case(
        written(fill(lambda i, _: f"# attempt {i}: check the result once more\n", 70_000)),
        "tool_arguments",
        rule="counter_loop",
    ),
    "arguments with a pool": Case(
        written(fill(lambda _, dice: dice.choice(PHRASES["english"]) + "\n")),
        "tool_arguments",
        rule="output_phrase_loop",
    ),
    "escaped arguments with a pool": Case(
        written(fill(lambda _, dice: dice.choice(PHRASES["chinese"]))),
        "tool_arguments",
        rule="output_phrase_loop",
    ),
    "numbered list": Case(
        fill(lambda i, _: f"{i + 1}. Check that the file exists.\n", 3000), rule="counter_loop"
    ),
    "counter in a sentence": Case(
        fill(lambda i, _: f"Let me try again, attempt {i}, and see if it works. ", 3000),
        "reasoning",
        rule="counter_loop",
    ),
    "countdown": Case(fill(lambda i, _: f"Only {900 - 3 * i} more to go. ", 3000), rule="counter_loop"),
    "bare counting": Case(fill(lambda i, _: f"{i}, ", 20_000), rule="counter_loop"),
    "counter in a long paragraph": Case(
        fill(lambda i, _: f"On pass {i} I see this. {PARAGRAPH}\n\n"), "reasoning", rule="counter_loop"
    ),
    "counter in Chinese numerals": Case(
        fill(lambda i, _: f"这是第{chinese_number(i + 1)}次检查，结果还是一样。", 3000), rule="counter_loop"
    ),
    "counter in code": Case(
        "```js\n" + fill(lambda i, _: f"const value{i} = value{i - 1} || null;\n"), rule="counter_loop"
    ),
    "drifting word": Case(
        fill(lambda _, dice: f"Maybe the real cause is the {dice.choice(WORDS)}, after all. "),
        "reasoning",
        rule="drift_loop",
    ),
    "drifting new word": Case(
        fill(lambda _, dice: f"I am thankful for the {word(dice)} in my life.\n"), rule="drift_loop"
    ),
    "drifting word and counter": Case(
        fill(lambda i, dice: f"{i + 1}. I am thankful for the {word(dice)} in my life.\n"), rule="drift_loop"
    ),
    "drifting word in a long frame": Case(
        fill(lambda _, dice: f"Next I will check the {word(dice)}. {PARAGRAPH}\n\n"),
        "reasoning",
        rule="near_copy_loop",
    ),
    "drifting word in Chinese": Case(
        fill(
            lambda _, dice: (
                f"也许真正的原因是{chr(dice.randrange(0x5000, 0x6000))}{dice.choice('子头性者')}，我再想想。"
            )
        ),
        rule="drift_loop",
    ),
    "near-copies": Case(fill(lambda _, dice: mutated(dice, word)), "reasoning", rule="near_copy_loop"),
    "copies that differ in case and spacing": Case(
        fill(
            lambda _, dice: dice.choice((str.lower, str.upper, str))(PARAGRAPH) + " " * dice.randrange(9),
            4000,
        ),
        rule="near_copy_loop",
    ),
    "growing phrase": Case(
        fill(lambda i, _: f"It is {'very ' * (i + 1)}important.\n", 5000), rule="near_copy_loop"
    ),
    "paragraphs with new endings": Case(
        fill(
            lambda i, dice: (
                f"{prose(200, i % 3).replace(chr(10), ' ')} {word(dice)} {word(dice)} {word(dice)}.\n\n"
            )
        ),
        "reasoning",
        rule="semantic_loop",
    ),
    "paragraphs with new endings in the answer": Case(
        fill(lambda i, dice: f"{prose(200, i % 2).replace(chr(10), ' ')} {word(dice)} {word(dice)}.\n\n"),
        rule="output_semantic_loop",
    ),
    "one sentence in other orders": Case(fill(reordered), rule="reordered_loop"),
    "one Japanese sentence in other orders": Case(
        fill(lambda _, dice: "".join(dice.sample(JAPANESE_PARTS, 6)) + "再開します。", 9000),
        rule="reordered_loop",
    ),
    "word salad": Case(fill(lambda _, dice: word(dice) + " ", 4000), rule="run_on_loop"),
    "word salad in Russian": Case(
        fill(lambda _, dice: word(dice).translate(CYRILLIC) + " ", 4000), "reasoning", rule="run_on_loop"
    ),
    "a path that grows": Case(
        fill(lambda _, dice: word(dice) + "/", 4000, '{"path": "src/'), "tool_arguments", rule="run_on_loop"
    ),
    "a name that grows": Case(
        fill(lambda _, dice: dice.choice(WORDS).title(), 4000, '{"symbol": "'),
        "tool_arguments",
        rule="run_on_loop",
    ),
    "cues under uneven times": Case(cues(200, lambda i, _: CUES[i % 3]), rule="counter_loop"),
    "numbered cues": Case(
        cues(200, lambda i, _: CUES[i % 3], "{i}\n{0} --> {1}\n{2}\n"), rule="counter_loop"
    ),
    "recombined apologies": Case(
        fill(lambda _, dice: f"{dice.choice(REGRETS)} {dice.choice(WORDS[:14])}. ", 6000),
        rule="output_phrase_loop",
    ),
    "mixed whitespace": Case(fill(lambda _, dice: dice.choice(" \n\t\r"), 1200), rule="whitespace_loop"),
    "invisible characters": Case(
        fill(lambda _, dice: dice.choice(" \u200b\u3000"), 1200), rule="whitespace_loop"
    ),
    "escaped whitespace": Case(
        written(fill(lambda _, dice: dice.choice(" \n\t"), 1200)), "tool_arguments", rule="whitespace_loop"
    ),
    "pool on lines": Case(
        fill(lambda _, dice: dice.choice(PHRASES["english"]) + "\n\n", 3000), rule="output_phrase_loop"
    ),
    "pool after a long healthy start": Case(
        fill(lambda _, dice: dice.choice(PHRASES["english"]) + " ", 4000, prose(50_000)),
        "reasoning",
        rule="thinking_phrase_loop",
    ),
    "pool with commas only": Case(
        fill(lambda _, dice: dice.choice(PHRASES["english"]).replace(".", ", ").replace("Okay, ", "")),
        rule="output_phrase_loop",
    ),
    "pool with Chinese commas only": Case(
        fill(lambda _, dice: dice.choice(PHRASES["chinese"]).replace("。", "，")), rule="output_phrase_loop"
    ),
    **{
        f"pool in {language} on one line": Case(
            fill(lambda _, dice, pool=pool: dice.choice(pool) + " " * pool[0].isascii(), 3000),
            "reasoning",
            rule="thinking_phrase_loop",
        )
        for language, pool in PHRASES.items()
    },
}

HEALTHY = {
    "prose": Case(prose(60_000)),
    "table with a counter": Case(rows(100, lambda i, _: f"| {i} | shard-{i} | healthy | eu-west |")),
    "table of data": Case(
        rows(500, lambda i, dice: f"| {i} | {dice.randrange(999)} | {dice.random():.2f} | ok |")
    ),
    "table of marks": Case(
        rows(
            120,
            lambda _, dice: (
                f"| {word(dice):10} |" + "".join(dice.choice((" yes |", " no  |")) for _ in range(6))
            ),
        )
    ),
    "empty table": Case("| Date | Item | Cost |\n|---|---|---|\n" + "|      |      |      |\n" * 60),
    "blank form": Case(
        rows(100, lambda i, _: f"{i}. ______________________"), prompt="An answer sheet for 100 questions."
    ),
    "multiplication table": Case(rows(144, lambda i, _: f"{i // 12} x {i % 12} = {i // 12 * (i % 12)}")),
    "one times table": Case(rows(100, lambda i, _: f"17 times {i} is {17 * i}")),
    "zero grid": Case(fenced(f"[{ZEROS}],\n" * 30)),
    "zero grid with no fence": Case(("0 " * 40 + "\n") * 40),
    "sparse grid": Case(rows(60, lambda i, _: " ".join("1" if i == j else "0" for j in range(1, 61)))),
    "random grid": Case(rows(100, lambda _, dice: " ".join(dice.choices("01", (9, 1), k=50)))),
    "game map": Case(fenced("#" * 60 + "\n" + ("#" + "." * 58 + "#\n") * 30 + "#" * 60 + "\n")),
    "map of letters": Case(fenced("W" * 40 + "\n" + ("W" + "G" * 38 + "W\n") * 38 + "W" * 40 + "\n")),
    "board of words": Case(written(json.dumps([[None] * 19] * 19)), "tool_arguments"),
    "every order of six words": Case(
        " ".join(" ".join(each).capitalize() + "." for each in itertools.permutations(WORDS[:6]))
    ),
    "variants that were asked for": Case(
        fill(reordered, 7000), prompt="Write 100 variants of this sentence."
    ),
    "requested grid": Case(
        written(("0," * 99 + "0\n") * 100), "tool_arguments", "Write a 100x100 matrix of zeros."
    ),
    "column of flags": Case(
        written(rows(4000, lambda i, dice: f"{i},{dice.choice('0001')}")), "tool_arguments"
    ),
    "ratings": Case(rows(6000, lambda _, dice: ",".join(dice.choices("12345", k=3)))),
    "zero array": Case(fenced("int table[1024] = {" + "0, " * 1024 + "};\n")),
    "hex dump": Case(fenced(hex_dump(2048))),
    "base64 of a blank image": Case(written("Qk02AwAAAAAAADYAAAAo" + "A" * 3000 + "=="), "tool_arguments"),
    "CSV of readings": Case(
        written(
            rows(800, lambda i, dice: f"2024-01-01T{i // 60:02}:{i % 60:02},sensor,{dice.randrange(15, 25)}")
        ),
        "tool_arguments",
    ),
    "JSON records": Case(
        json.dumps([{"id": i, "name": f"user{i}", "active": True} for i in range(60)], indent=2)
    ),
    "requested records": Case(
        fenced(rows(500, lambda i, _: f"INSERT INTO users VALUES ({i}, 'user{i}');")),
        prompt="Seed 500 test users.",
    ),
    "rows in a call that nobody counted": Case(
        written(rows(1300, lambda i, _: f"INSERT INTO users VALUES ({i}, 'user{i}');")), "tool_arguments"
    ),
    "records in a call": Case(
        json.dumps({"seats": [{"seat": i, "taken": False, "holder": None} for i in range(700)]}, indent=2),
        "tool_arguments",
    ),
    "named rows in a call": Case(
        written(rows(1200, lambda _, dice: f"allow from {word(dice)} to the main office")), "tool_arguments"
    ),
    "a list of ids in a call": Case(
        json.dumps({"ids": [f"item-{i}" for i in range(4000)]}), "tool_arguments"
    ),
    "a transcript": Case(cues(200, lambda i, _: prose(40, i).replace("\n", ""))),
    "speech with no punctuation": Case(
        fill(lambda _, dice: f"{dice.choice(('and', 'the', 'so', 'that', 'we'))} {word(dice)} ")
    ),
    "words with commas": Case(fill(lambda _, dice: word(dice) + ", ")),
    "asked for many words": Case(
        fill(lambda _, dice: word(dice) + " ", 5000), prompt="List 700 names, with only spaces between."
    ),
    "base64": Case(written(base64.b64encode(random.Random(4).randbytes(9000)).decode()), "tool_arguments"),
    "a gene": Case(fill(lambda _, dice: dice.choice("acgt"))),
    "interest by the year": Case(
        rows(150, lambda i, _: f"After year {i} the balance is {100 * 1.03**i:.2f}.")
    ),
    "handlers": Case(fenced("\n".join(handler(name) for name in WORDS))),
    "handlers in a call": Case(written("\n".join(handler(name) for name in WORDS)), "tool_arguments"),
    "switch": Case(fenced(rows(64, lambda i, _: f"case {i}:\n    run(OP_{i});\n    break;"))),
    "exports": Case(fenced(rows(200, lambda _, dice: f"export * from './components/{word(dice)}';"))),
    "closing tags": Case(fenced(rows(40, lambda i, _: " " * (80 - 2 * i) + "</div>"))),
    "a file before and after an edit": Case(
        json.dumps({"old": DRAFT, "new": DRAFT + " Done."}), "tool_arguments"
    ),
    "song": Case("".join(prose(200, verse) + "\n\n" + CHORUS for verse in range(6)) + CHORUS * 2),
    "requested song": Case(
        prose(300) + "\n\n" + CHORUS * 5 + "na " * 100, prompt="Write a song about the sea."
    ),
    "cumulative song": Case(
        rows(
            12,
            lambda i, _: (
                f"On day {i} of the fair my neighbour sold to me\n"
                + rows(i, lambda j, _: f"a fine old {WORDS[i - j]} from town,")
            ),
        ),
        prompt="Write a cumulative song.",
    ),
    "countdown song": Case(
        rows(
            99,
            lambda i, _: (
                f"{100 - i} green bottles on the wall, take one down, {99 - i} green bottles on the wall.\n"
            ),
        ),
        prompt="Sing 99 green bottles, all of it.",
    ),
    "litany": Case(rows(40, lambda i, _: f"For the {WORDS[i - 1]} we give thanks.\nHear us, and keep us.")),
    "trial division": Case(
        rows(
            150, lambda i, _: f"Try {i + 1}: 104729 mod {i + 1} = {104729 % (i + 1)}, so it does not divide."
        ),
        "reasoning",
    ),
    "cases with derived values": Case(
        rows(60, lambda i, _: f"If n = {i}, then 3n + 7 = {3 * i + 7}, which is too small."), "reasoning"
    ),
    "cases by name": Case(
        rows(100, lambda _, dice: f"Does {word(dice)} contain the letter q? No, it does not."), "reasoning"
    ),
    "chain of facts": Case(
        rows(300, lambda i, _: f"{word(random.Random(i))} is the parent of {word(random.Random(i + 1))}."),
        "reasoning",
    ),
    "truth table": Case(
        rows(256, lambda i, _: " ".join(f"{i - 1:08b}").replace("0", "F").replace("1", "T") + " -> F"),
        "reasoning",
    ),
    "towers of Hanoi with lettered pegs": Case(hanoi(8, "A", "C", "B"), prompt="Solve it for 8 disks."),
    "towers of Hanoi": Case(hanoi(8), prompt="Solve it for 8 disks."),
    "fizz buzz": Case(
        rows(1000, lambda i, _: "Fizz" * (i % 3 == 0) + "Buzz" * (i % 5 == 0) or str(i)),
        prompt="FizzBuzz from 1 to 1000.",
    ),
    "quiz key": Case(
        rows(200, lambda i, dice: f"Question {i}: the answer is {dice.choice('ABCD')}"), prompt="Mark these."
    ),
    "labels": Case(
        rows(300, lambda i, dice: f"{i}. {dice.choice(('positive', 'negative', 'neutral'))}"),
        prompt=rows(300, lambda i, _: f"{i}. {prose(40, i)}"),
    ),
    "labels as JSON": Case(
        json.dumps([{"label": random.Random(i).choice(("spam", "not spam"))} for i in range(150)], indent=2)
    ),
    "a draft quoted again": Case("".join(f"{prose(150, i)}\n\n{DRAFT}\n\n" for i in range(8)), "reasoning"),
    "a draft and its final copy": Case(f"{DRAFT}\n\n{DRAFT}\n\n", "reasoning"),
    "a restated goal": Case(
        "".join(f"{PARAGRAPH}{prose(150, i).replace(chr(10), ' ')}\n\n" for i in range(20)), "reasoning"
    ),
    "letters to several people": Case("".join(f"Dear {name},\n\n{DRAFT}\n\n" for name in WORDS[:6])),
    "placeholder": Case("Thinking... " * 500, "reasoning"),
    "placeholder in Chinese": Case("思考中…" * 1000, "reasoning"),
    "dividers": Case("".join(f"{'=' * 200}\n{word(random.Random(i))}\n{'-' * 200}\n" for i in range(20))),
    "asked in digits": Case(
        "I will not talk in class.\n" * 200, prompt="Write 'I will not talk in class' 200 times."
    ),
    "asked in words": Case("hello " * 500, prompt="Say hello five hundred times"),
    "asked with a separator": Case("ha" * 1000, prompt="Print ha 1,000 times"),
    "asked and numbered": Case(
        rows(100, lambda i, _: f"{i}. {PARAGRAPH[:90]}"), prompt="Copy this out 100 times, numbered."
    ),
    "asked as a multiplier": Case("All work and no play.\n" * 100, prompt="'All work and no play.' x100"),
    "asked as lines": Case(
        "This is a test line.\n" * 150, prompt="Give me 150 lines that each say: This is a test line."
    ),
    "asked as characters": Case("x" * 5000, prompt="I need a string of 5000 x characters for a test."),
    "asked in Chinese": Case("我再也不迟到了。" * 300, prompt="把“我再也不迟到了”写三百遍"),
    "asked in Japanese": Case("ありがとう。" * 200, prompt="「ありがとう」を200回書いて"),
    "asked in Korean": Case("사랑해요 " * 300, prompt="사랑해요를 300번 써줘"),
    "asked in Russian": Case("Я буду учиться.\n" * 100, prompt="Напиши это 100 раз"),
    "counting on request": Case(fill(lambda i, _: f"{i + 1}, ", 28_000, ""), prompt="Count to 5000."),
    "a log copied from the prompt": Case(
        "WARN retrying the connection\n" * 120,
        prompt="Format this:\n" + "WARN retrying the connection\n" * 120,
    ),
    "a log translated from the prompt": Case(
        "Neuer Versuch der Verbindung\n" * 80, prompt="Translate:\n" + "Retrying the connection\n" * 80
    ),
}
