"""What commands print. Everything that came from the user is shown as plain text."""

import sys
from collections.abc import Iterable, Mapping, Sequence

from cropmill.output import printable


def say(text: object = "") -> None:
    print(printable(text), flush=True)


def complain(text: object) -> None:
    print(printable(text), file=sys.stderr, flush=True)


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
