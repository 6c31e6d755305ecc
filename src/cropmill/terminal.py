"""What commands print. Everything that came from the user is shown as plain text."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from cropmill.output import printable


def say(text: object = "") -> None:
    _print(text, sys.stdout)


def complain(text: object) -> None:
    _print(text, sys.stderr)


def _print(text: object, stream: TextIO) -> None:
    try:
        print(printable(text), file=stream, flush=True)
    except BrokenPipeError:
        go_silent(stream)


def go_silent(stream: TextIO) -> None:
    """The reader has gone, as `head` does. That is no reason to lose the work."""
    with open(os.devnull, "w") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())


def facts(rows: Mapping[str, object]) -> None:
    width = max(map(len, rows)) + 2
    for name, value in rows.items():
        say(f"{name:<{width}}{value}")


def table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """The first `left` columns are text, and the rest are figures."""
    lines = [list(header), *([printable(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in lines:
        cells = (text.ljust(widths[n]) if n < left else text.rjust(widths[n]) for n, text in enumerate(line))
        say("  ".join(cells).rstrip())


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.2f}%"
