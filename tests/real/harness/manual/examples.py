"""Finds the examples: each fenced block of the manual, and those in each command's --help."""

import functools
import re
import subprocess
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from harness.tools import CHECKOUT, ROLLWAY

PAGES = [page for at in [".", "docs", "examples"] for page in sorted(CHECKOUT.glob(f"{at}/*.md"))]
FENCE = re.compile(
    r"^ *(?P<fence>```+|~~~+)(?P<language>.*)\n(?P<text>(?s:.*?))^ *(?P=fence)$", re.M
)


@dataclass
class Example:
    place: str
    language: str
    text: str


def blocks() -> Iterator[Example]:
    for page in PAGES:
        text = page.read_text()
        for block in FENCE.finditer(text):
            place = f"{page.relative_to(CHECKOUT)}:{text.count(chr(10), 0, block.start()) + 1}"
            yield Example(place, block["language"], textwrap.dedent(block["text"]))


@functools.cache
def helps(*command: str) -> dict[tuple[str, ...], str]:
    """The help of a command, and of each one under it."""
    text = subprocess.check_output([ROLLWAY, *command, "--help"], text=True)
    found = {command: text}
    listed = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (?!help\b)(\S+)", listed, re.M):
        found |= helps(*command, name)
    return found


def help_examples() -> Iterator[Example]:
    for command, text in helps().items():
        examples = "".join(re.split(r"^Examples?:\n", text, flags=re.M)[1:])
        yield Example("-".join(["help", *command]), "sh", textwrap.dedent(examples))


def unknown_flags(text: str) -> Iterator[str]:
    """Of each `rollway …` in `text`, the flags that its command does not take."""
    for line in re.findall(r"(?<![\w/.-])rollway(?= )(?=([^\n|;&`]*))", text.replace("\\\n", "")):
        words = line.partition(" -- ")[0].split()
        command = next(named for n in [2, 1, 0] if (named := tuple(words[:n])) in helps())
        for flag in (word for word in words if command and word.startswith("--")):
            if not re.search(rf"{flag}(?![\w-])", helps()[command].partition("\nExample")[0]):
                yield f"rollway {' '.join(command)} {flag}"


def anchors(markdown: str) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", markdown), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
