"""What commands print, and their progress bars. Everything that came from the user is shown as plain text."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self, TextIO

from cropmill.files import printable

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn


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


def bar(*columns: "ProgressColumn") -> "Progress":
    """It shows on a terminal only, and vanishes when done. Rich is imported here, so that --help needn't wait."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console()
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        *columns,
        TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stderr=False,  # or what libraries write there would be shown
        refresh_per_second=2,
        disable=not console.is_terminal or any(os.environ.get(name, "0") != "0" for name in ("RANK", "LOCAL_RANK")),
    )


def tracked[T](items: Iterable[T], total: int, description: str) -> Iterator[T]:
    from rich.progress import MofNCompleteColumn

    with bar(MofNCompleteColumn()) as progress:
        yield from progress.track(items, total, description=description)


class ByteBar:
    def __init__(self, description: str) -> None:
        from rich.progress import DownloadColumn

        self.total = 0
        self._progress = bar(DownloadColumn())
        self._task = self._progress.add_task(description, total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def show(self, done: int) -> None:
        self._progress.update(self._task, completed=done, total=self.total or None)
