"""Reading a table from text, as people, spreadsheets and labelling tools save it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cropmill.data.labels.table import Cell, Column, MissingColumnError, Table, cell_of, setting
from cropmill.data.sources.listing import IMAGE_SUFFIXES
from cropmill.data.sources.split_names import split_called
from cropmill.errors import UserError

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json")
SEPARATORS = ",;\t| "
HEADER_WITHIN = 50  # rows
MAX_BYTES = 1 << 30
NUMBER = re.compile(r"[-+]?\d+([.,]\d*)?")
IsImage = Callable[[str], bool]


class Layout(NamedTuple):
    separator: str
    header: list[str]
    skipped: int  # rows above the first image's
    matched: int  # of the wanted columns, by name


def has_image_suffix(cell: str) -> bool:
    return cell.partition("?" if "://" in cell else "\0")[0].strip().lower().endswith(IMAGE_SUFFIXES)


def read_text(path: Path) -> str:
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than the limit for a list, {MAX_BYTES >> 30} GiB. Check that it is one.")
    with suppress(UnicodeError):
        if "\0" not in (text := path.read_text("utf-8-sig")):
            return text
    raise UserError(f"{path} isn't UTF-8 text. Save it again, as 'CSV UTF-8' or UTF-8.")


def read_table(path: Path, wanted: Sequence[Column], is_image: IsImage = has_image_suffix) -> tuple[Table, int]:
    """The table, and the place of the first `wanted` column, which names images. The others help to find the header.

    `is_image` is asked only if neither a title nor a suffix tells where the images' names are.
    """
    text = read_text(path)
    if not text.strip(f'{SEPARATORS}\r\n"') or text.strip() == "[]":
        raise UserError(f"{path} is empty. Give it a header such as 'path,label', and a row for each image.")
    if path.suffix.lower() in (".json", ".jsonl"):
        table = _from_json(path, text)
    else:
        with _parsing(path):
            table = _from_text(path, text, _layout(text[: 1 << 20], wanted, is_image))
    place = table.place(wanted[0])
    if (
        place is not None
        and not wanted[0].given
        and any(has_image_suffix(str(cell)) for row in table.firsts[:1] for cell in row)
    ):
        names = [str(row[place]) for row in table.firsts]  # an id beside a column of file names may be only a number
        place = place if any(map(has_image_suffix, names)) or any(map(is_image, names)) else None
    return table, _place_of_images(table, wanted[0], is_image) if place is None else place


def _place_of_images(table: Table, column: Column, is_image: IsImage) -> int:
    for test in has_image_suffix, is_image:
        values = ({row[place] for row in table.firsts} for place in range(len(table.header)))
        counts = [sum(isinstance(cell, str) and test(cell) for cell in own) for own in values]
        if best := [place for place, count in enumerate(counts) if count == max(counts) > 0]:
            if len(best) == 1:
                return best[0]
            raise UserError(
                f"{table.origin} has several columns that could name the images: {table.shown()}. "
                f"Choose one, as in {setting(column.key, table.title(best[0]))}."
            )
    raise MissingColumnError(
        f"{table.origin} has no column named '{column.names[0][0]}' or the like, and none that names images here: "
        f"it has {table.shown()}. Name the column with {column.key}, or count it from 0, as in {column.key}=0.",
        column.key,
    )


def _split(text: str, separator: str) -> Iterator[list[str]]:
    if separator != " ":
        return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    return map(_words, io.StringIO(text, newline=None))


def _words(line: str) -> list[str]:
    """A path that comes first may have spaces in it, if its suffix tells where it ends."""
    if '"' in line:
        return next(csv.reader([line.strip()], delimiter=" ", skipinitialspace=True))
    words = line.split()
    end = next((n for n, word in enumerate(words, 1) if has_image_suffix(word)), 0)
    if end < 2 or end == len(words) or (end == 2 and words[0].isdecimal()):
        return words
    rest = line.split(None, end)[end]
    return [line.removesuffix(rest).strip(), *words[end:]]


def _layout(start: str, wanted: Sequence[Column], is_image: IsImage) -> Layout:
    """Spaces part the cells only where nothing else does."""
    rows = {own: list(islice(_split(start, own), 2 * HEADER_WITHIN)) for own in SEPARATORS}
    rows = {own: [[cell.strip() for cell in cells] for cells in lines] for own, lines in rows.items()}
    for test in has_image_suffix, is_image, None:
        found = [_by_titles(own, rows[own], wanted, test is None) or _by_images(own, rows[own], test) for own in rows]
        if layouts := [layout for layout in found if layout]:
            break
    else:  # the caller says what is amiss, unless the columns are given by number
        firsts = {own: next(n for n, cells in enumerate(lines) if any(cells)) for own, lines in rows.items()}
        layouts = [Layout(own, [""] * len(rows[own][first]), first, 0) for own, first in firsts.items()]
    return max(layouts, key=lambda own: (len(own.header) > 1, own.separator != " ", own.matched, -own.skipped))


def _by_titles(separator: str, rows: list[list[str]], wanted: Sequence[Column], partly: bool) -> Layout | None:
    """The row that names most of the wanted columns, among them the images', unless `partly`."""
    best, most, is_past_header = None, (0, False), False
    for number, cells in enumerate(rows[:HEADER_WITHIN], 1):
        named = [
            bool(own._replace(given=None).matches(cells) or (own.matches(cells) and not str(own.given).isdecimal()))
            for own in wanted
        ]
        is_past_header |= any(map(has_image_suffix, cells))  # so that the class 'photo' isn't taken for a title
        score = sum(named), sum(map(bool, cells)) > 1
        is_whole = all(named) and len(named) > 1
        if (named[0] or partly) and score[0] and score > most and (is_whole or not is_past_header):
            best, most = Layout(separator, cells, number, score[0]), score
    return best


def _by_images(separator: str, rows: list[list[str]], is_image: IsImage | None) -> Layout | None:
    """The data begins where a cell names an image. A full row above is a header, unless it looks like the rest."""
    first = next((n for n, cells in enumerate(rows[:HEADER_WITHIN]) if is_image and any(map(is_image, cells))), None)
    if first is None or is_image is None:
        return None
    paths = list(map(is_image, rows[first]))
    width, values = len(rows[first]), {cell for cells in rows[first:] for cell in cells if cell}
    for number in reversed(range(first)):
        cells = rows[number]
        if not any(cells):
            continue
        cells = cells[:width] if not any(cells[width:]) else cells
        cells = ["", *cells] if len(cells) == width - 1 > 2 else cells  # R writes no title for the rows' names
        if len(cells) != width or any(
            own and not title for title, own in zip(cells[1:], rows[first][1:], strict=True)
        ):  # pandas leaves the first title out
            break
        is_numbered = [cell for cell in cells if cell] == list(map(str, range(sum(map(bool, cells)))))
        others = (cell for cell, is_path in zip(cells, paths, strict=True) if cell and not is_path)
        if is_numbered or width == 1 or not all(cell in values or NUMBER.fullmatch(cell) for cell in others):
            return Layout(separator, cells, number + 1, 0)
        first = number
    return Layout(separator, [""] * width, first, 0)


def _from_text(path: Path, text: str, layout: Layout) -> Table:
    """Empty rows are passed over."""
    separator, header, skipped, _ = layout

    def numbered() -> Iterator[tuple[int, list[str]]]:
        with _parsing(path):
            for number, cells in enumerate(islice(_split(text, separator), skipped, None), skipped + 1):
                cells = [cell.strip() for cell in cells]
                if any(cells) and cells != layout.header:
                    yield number, cells

    if separator == " " and not any(header):
        header = [""] * _usual_width([cells for _, cells in numbered()])
    listed_from = (
        None if any(header) or separator == " " else _start_of_lists([own for _, own in islice(numbered(), 5000)])
    )
    header = header if listed_from is None else [""] * (listed_from + 1)
    width = len(header)

    def rows() -> Iterator[Sequence[Cell]]:
        for number, cells in numbered():
            if listed_from is not None:
                yield [*(cells + header)[:listed_from], tuple(filter(None, cells[listed_from:]))]
                continue
            if separator == " " and width == 2 < len(cells) and not split_called(cells[-1]):
                cells = [cells[0], " ".join(cells[1:])]
            if any(cells[width:]) or (separator == " " and len(cells) < width > 2):
                raise UserError(
                    f"{path}, row {number}: its cells don't line up with the others. "
                    f"Put quotes around a value that holds {separator!r}, and close each quote."
                )
            yield cells if len(cells) == width else (cells + [""] * width)[:width]

    return Table(str(path), header, rows, partial(_where, path, "row", numbered))


def _start_of_lists(rows: Sequence[Sequence[str]]) -> int | None:
    """The place after the path, if the words of later cells are also found there: a cell for each label."""
    start = next((n for n, cell in enumerate(rows[0] if rows else (), 1) if has_image_suffix(cell)), 0)
    firsts = {cells[start] for cells in rows if len(cells) > start}
    later = [cell for cells in rows for cell in cells[start + 1 :] if cell]
    known = sum(cell in firsts and not NUMBER.fullmatch(cell) for cell in later)
    return start if start and known > len(later) / 2 else None


def _usual_width(rows: Sequence[Sequence[str]]) -> int:
    """Lines with any number of words are a path, and then a label with spaces or a list of labels."""
    width, count = Counter(map(len, rows)).most_common(1)[0]
    return width if count >= 0.9 * len(rows) and not any(len(cells) == 2 for cells in rows if _is_named(cells)) else 2


def _is_named(cells: Sequence[str]) -> bool:
    return not NUMBER.fullmatch(cells[-1])


def _where(path: Path, unit: str, numbered: Callable[[], Iterator[tuple[int, object]]], place: int) -> str:
    """By the number that a spreadsheet or an editor shows."""
    return f"{path}, {unit} {next(islice(numbered(), place, None))[0]}"


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise UserError(f"cannot read {path}: {error}. Look for a quote that isn't closed.") from error


def _from_json(path: Path, text: str) -> Table:
    """One object on each line, or one list of objects."""
    records: list[tuple[int, dict]] = []
    number, unit = 1, "item" if text.lstrip().startswith("[") else "line"
    try:
        for number, item in enumerate(json.loads(text) if unit == "item" else text.split("\n"), 1):
            if unit == "item" or item.strip():
                record: Any = item if unit == "item" else json.loads(item)
                records.append((number, {**record}))
    except (ValueError, TypeError, RecursionError):
        raise UserError(f"{path}, {unit} {number} isn't a JSON object. Write one whole object on each line.") from None
    keys = list({key: 0 for _, record in records for key, value in record.items() if not isinstance(value, dict)})
    cells = [[cell_of(record.get(key)) for key in keys] for _, record in records]
    return Table(str(path), keys, cells.__iter__, partial(_where, path, unit, records.__iter__))
