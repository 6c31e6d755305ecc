"""A CSV file as people and spreadsheets save it, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cropmill.errors import UserError

SEPARATORS = ",;\t|"
HEADER_WITHIN = 50  # rows
MAX_BYTES = 1 << 30


class Column(NamedTuple):
    """A column is known by one of its names. An earlier group of names wins over a later one."""

    key: str  # the setting that names it outright
    names: Sequence[Sequence[str]]


class MissingColumnError(UserError):
    def __init__(self, message: str, column: Column) -> None:
        super().__init__(message)
        self.column = column


def plain(cell: str) -> str:
    return re.sub(r"[\W_]+", "", cell.casefold())


def _matches(cells: Sequence[str], column: Column) -> list[int]:
    for group in column.names:
        names = set(map(plain, group))
        if found := [number for number, cell in enumerate(cells) if cell.strip() and plain(cell) in names]:
            return found
    return []


def _rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def _find_header(path: Path, text: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The separator, number and cells of the first row that names every column."""
    start = text[: 1 << 16]
    rows = [
        (n, sep, cells) for sep in SEPARATORS for n, cells in enumerate(islice(_rows(start, sep), HEADER_WITHIN), 1)
    ]
    counts = [sum(bool(_matches(cells, column)) for column in columns) for *_, cells in rows]
    if not any(cell.strip() for *_, cells in rows for cell in cells):
        raise UserError(f"{path} is empty. Give it a header such as 'path,label', and a row for each image.")
    _, (number, separator, cells) = max(
        zip(counts, rows, strict=True), key=lambda x: (x[0], len(x[1][2]) > 1, -x[1][0])
    )
    for column in columns:
        found = _matches(cells, column)
        if not found:
            raise MissingColumnError(
                f"{path} has no column named '{column.names[0][0]}' or the like: row {number} has {cells}. "
                f"Add a header row, or name the column with {column.key}.",
                column,
            )
        if len(found) > 1:
            raise UserError(
                f"{path} has both '{cells[found[0]]}' and '{cells[found[1]]}'. Choose one with {column.key}."
            )
    return separator, number, cells


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit for a list, {MAX_BYTES >> 30} GiB. Check that it is one.")
    with suppress(UnicodeError):
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    raise UserError(f"{path} isn't UTF-8 text. Save it again, as 'CSV UTF-8' or UTF-8.")


class Table(NamedTuple):
    header: list[str]
    places: list[int]  # of the columns that were asked for
    rows: Iterator[tuple[int, list[str]]]  # each one's number, as a spreadsheet shows it, and a cell for each column


def read_table(path: Path, columns: Sequence[Column]) -> Table:
    """Empty rows are passed over."""
    text = _as_csv(path) if path.suffix.lower() == ".jsonl" else read_text(path)
    with _parsing(path):
        separator, header_number, header = _find_header(path, text, columns)
    header, places = [cell.strip() for cell in header], [_matches(header, column)[0] for column in columns]

    def rows() -> Iterator[tuple[int, list[str]]]:
        with _parsing(path):
            for number, cells in enumerate(islice(_rows(text, separator), header_number, None), header_number + 1):
                cells = [cell.strip() for cell in cells]
                if not any(cells) or cells == header:
                    continue
                cells += [""] * (len(header) - len(cells))
                if any(cells[len(header) :]) or any("\n" in cells[place] for place in places):
                    raise UserError(
                        f"{path}, row {number}: its cells don't line up with the header. "
                        f"Put quotes around a value that holds {separator!r}, and close each quote."
                    )
                yield number, cells

    return Table(header, places, rows())


def read_columns(path: Path, columns: Sequence[Column]) -> Iterator[tuple[int, list[str]]]:
    """Each row's number, and its cells in `columns`."""
    _, places, rows = read_table(path, columns)
    return ((number, [cells[place] for place in places]) for number, cells in rows)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise UserError(f"cannot read {path}: {error}. Look for a quote that isn't closed.") from error


def _as_csv(path: Path) -> str:
    """JSON Lines, with a column for each key that holds plain values."""
    records = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            records += [dict(json.loads(line))] if line.strip() else []
        except (ValueError, TypeError):
            raise UserError(
                f"{path}, line {number} isn't a JSON object. Write one whole object on each line."
            ) from None
    keys = {key: None for record in records for key, value in record.items() if not isinstance(value, list | dict)}
    writer = csv.DictWriter(text := io.StringIO(), list(keys), extrasaction="ignore")
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()
