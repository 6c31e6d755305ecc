"""Titled columns of cells, from a text file or from shards, and finding a column among them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from cropmill.errors import UserError, some

Cell = str | tuple[str, ...]  # a tuple is a list in JSON or Parquet
LOOKED_AT = 200  # rows, to see what a column holds


class Column(NamedTuple):
    """A column is known by one of its usual names. An earlier group of names wins over a later one."""

    key: str  # the setting that chooses it outright
    names: Sequence[Sequence[str]] = ()
    given: str | None = None  # that setting's value: a name, or a number from 0

    def matches(self, cells: Sequence[str]) -> list[int]:
        for group in [[self.given]] if self.given else self.names:
            names = set(map(plain, group))
            if found := [place for place, cell in enumerate(cells) if cell.strip() and plain(cell) in names]:
                return found
        return []


class MissingColumnError(UserError):
    def __init__(self, message: str, key: str) -> None:
        super().__init__(message)
        self.key = key


def plain(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def cell_of(value: Any) -> Cell:
    """Of a value from JSON or Parquet."""
    if isinstance(value, list):
        return tuple(str(item).strip() for item in value)
    return "" if value is None else str(value).strip()


@dataclass
class Table:
    origin: str
    header: Sequence[str]  # empty titles, if the file has none
    rows: Callable[[], Iterator[Sequence[Cell]]]
    where: Callable[[int], str]  # names the row at a place, for a message

    @cached_property
    def firsts(self) -> list[Sequence[Cell]]:
        return list(islice(self.rows(), LOOKED_AT))

    @cached_property
    def columns(self) -> list[Sequence[Cell]]:
        return list(zip(*self.rows(), strict=True)) or [()] * len(self.header)

    def title(self, place: int) -> str:
        return self.header[place] or str(place)

    def place(self, column: Column) -> int | None:
        """None if no column has one of its usual names."""
        found, given = column.matches(self.header), column.given
        found = [place for place in found if self.header[place] == given] or found
        if len(found) > 1:
            first, second = (self.header[place] for place in found[:2])
            choice = first if first != second else found[0]
            raise UserError(
                f"{self.origin} has both '{first}' and '{second}'. Choose one, as in {setting(column.key, choice)}."
            )
        if found or not given:
            return found[0] if found else None
        if given.isdecimal() and int(given) < len(self.header):
            return int(given)
        raise MissingColumnError(
            f"{column.key} is '{given}', but {self.origin} has no such column. It has {self.shown()}.", column.key
        )

    def shown(self) -> str:
        """Each column, with its first value."""
        values = self.firsts[0] if self.firsts else [""] * len(self.header)
        columns = [f"{self.title(n)} ({str(value)[:40]})" if value else self.title(n) for n, value in enumerate(values)]
        return some(columns, 12) or "none"


def setting(key: str, value: object) -> str:
    """As it can be pasted into a shell."""
    return f"{key}={value}" if re.fullmatch(r"[\w./-]+", str(value)) else f"'{key}={value}'"
