"""Progress bars for work that may be long. They show on a terminal only, and vanish when done."""

from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    DownloadColumn,
    MofNCompleteColumn,
    Progress,
    ProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)

from cropmill.ranks import is_first_rank

T = TypeVar("T")


def bar(*columns: ProgressColumn) -> Progress:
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
        disable=not console.is_terminal or not is_first_rank(),
    )


def tracked(items: Iterable[T], total: int, description: str) -> Iterator[T]:
    with bar(MofNCompleteColumn()) as progress:
        yield from progress.track(items, total, description=description)


class ByteBar:
    """A bar of bytes, with the methods that pooch calls."""

    def __init__(self, description: str) -> None:
        self.total = 0
        self._done = 0
        self._progress = bar(DownloadColumn())
        self._task = self._progress.add_task(description, total=None)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def show(self, done: int) -> None:
        self._done = done
        self._progress.update(self._task, completed=done, total=self.total or None)

    def update(self, count: int) -> None:
        self.show(self._done + count)

    def reset(self) -> None:
        self.show(0)

    def close(self) -> None:
        self._progress.stop()
