"""A comparison as tables: in the terminal, and as CSV, Markdown and LaTeX."""

import csv
import io
import re
import textwrap
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from statistics import stdev
from typing import Any, NamedTuple

from cropmill.console import percent, say, table
from cropmill.errors import some
from cropmill.files import cell, printable
from cropmill.reports.comparison import Comparison, Row
from cropmill.reports.study import Setting

METHODS = {
    "seeds": "Differences are paired by seed (t-test), so they cover the seed's noise on these same images.",
    "unpaired seeds": "Settings with different seeds are compared by Welch's test.",
    "folds": "Differences are paired by fold, and corrected for the overlap of folds (Nadeau and Bengio).",
    "images": "With one seed, runs are compared image by image (McNemar). That leaves out the seed's noise.",
}
TEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    character: f"{{{character}}}" for character in "[]*-'"
}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "{''}", "±": r"$\pm$", "ß": r"\ss{}"}
TEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    left: int  # so many columns are text, and the rest are figures

    @classmethod
    def of(cls, text: Mapping[str, Sequence[str]], figures: Mapping[str, Sequence[str]]) -> "Table":
        """Without the figures that no row has."""
        columns = [*text.items(), *((name, cells) for name, cells in figures.items() if any(cells))]
        return cls(
            [name for name, _ in columns],
            list(map(list, zip(*(cells for _, cells in columns), strict=True))),
            len(text),
        )


def _std(setting: Setting, figure: str) -> float | None:
    return stdev(values.values()) if len(values := setting.values(figure)) > 1 else None


def _score(setting: Setting, split: str, name: str = "top1") -> str:
    mean, std = setting.mean(f"{split}/{name}"), _std(setting, f"{split}/{name}")
    tta = any(
        run.result.get("tta", "none") != "none" and (split == "test" or not run.is_training) for run in setting.finished
    )
    return percent(mean) + ("" if std is None else f" ± {100 * std:.2f}") + " (TTA)" * (tta and mean is not None)


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def varied(comparison: Comparison) -> dict[str, list[str]]:
    """A column for each key that tells settings apart."""
    settings = [row.setting for row in comparison.rows]
    keys = {word.partition("=")[0]: 0 for setting in settings for word in setting.words if "=" in word}
    return {key: [setting.value(key) for setting in settings] for key in keys}


def overview(comparison: Comparison) -> Table:
    settings, ranked_by = [row.setting for row in comparison.rows], comparison.ranked_by
    text = {
        "settings": [own.name for own in settings],
        "folders": [some([run.folder.path.name for run in own.runs], 6).replace(",", "") for own in settings],
        "status": [own.status for own in settings],
    }
    figures: dict[str, Callable[[Setting], str]] = {
        **(
            {ranked_by: lambda own: _number(own.mean(ranked_by), ".4g")}
            if ranked_by and ranked_by not in ("val/top1", "val/map")
            else {}
        ),
        "train top-1": lambda own: percent(own.mean("train/top1")),
        "val top-1": lambda own: _score(own, "val"),
        "val mAP": lambda own: _score(own, "val", "map"),
        "out of fold": lambda own: percent(own.out_of_fold()),
        "test top-1": lambda own: _score(own, "test"),
        "test mAP": lambda own: _score(own, "test", "map"),
        "parameters": lambda own: _number(own.mean("parameters"), ",.0f"),
        "seconds": lambda own: _number(own.mean("train_seconds"), ".1f"),
    }
    return Table.of(text, {name: list(map(show, settings)) for name, show in figures.items()})


def evidence(comparison: Comparison, for_paper: bool = False) -> Table:
    """The metric's mean and its difference from the baseline's, with their intervals."""
    count, metric = comparison.comparisons, comparison.metric

    def shown(value: float, sign: str = "") -> str:
        return f"{100 * value:{sign}.2f}" if comparison.is_share else f"{value:{sign}.4g}"

    def span(ends: tuple[float, float] | None, sign: str = "") -> str:
        return f"[{shown(ends[0], sign)}, {shown(ends[1], sign)}]" if ends else ""

    def cells(row: Row) -> dict[str, str]:
        _, own, gap = row
        p = gap and gap.p_value(count)
        return {
            "n": str(len(row.setting.values(metric))),
            metric + " (%)" * comparison.is_share: shown(own.mean) if own else "",
            "95% interval": span(comparison.interval_of(row)),
            "difference": shown(gap.mean, "+") if gap else "",
            "its interval": span(gap and gap.interval(count), "+"),
            "p": "" if p is None else "<0.001" if p < 0.001 else f"{p:.3f}",
            "verdict": comparison.verdict(row, count) if len(comparison.rows) > 1 else "",
            "out of fold": percent(row.setting.out_of_fold()) if for_paper else "",
            "test top-1": _score(row.setting, "test") if for_paper and metric != "test/top1" else "",
            "test mAP": _score(row.setting, "test", "map") if for_paper and metric != "test/map" else "",
        }

    rows = list(map(cells, comparison.rows))
    text = (varied(comparison) if for_paper else {}) or {"settings": [row.setting.name for row in comparison.rows]}
    return Table.of(text, {name: [row[name] for row in rows] for name in rows[0]})


def notes(comparison: Comparison) -> list[str]:
    """What a reader must know to trust the table."""
    count, baseline, rows = comparison.comparisons, comparison.baseline, comparison.rows
    found = [f"Ranked by {comparison.ranked_by}." if comparison.ranked_by else "Unranked: there is no validation."]
    methods = {row.difference.over for row in rows if row.difference and row.difference.error}
    found += [text for over, text in METHODS.items() if over in methods]
    if methods and count > 1:
        among = f"{count:,} comparisons" if comparison.is_named else f"all {count:,} pairs, since no baseline was named"
        found.append(f"The differences' intervals and p-values are corrected for {among} (Bonferroni).")
    if any(row.setting.out_of_fold() is not None for row in rows):
        found.append("Each fold also chose its run's best epoch, which flatters its score a little.")
    sets = {
        (run.fingerprint, run.folds, run.settings.get("data.val_fraction"), run.settings.get("data.split_seed"))
        for row in rows
        for run in row.setting.finished
    }
    if methods and len(sets) > 1 and comparison.metric.startswith("val/"):
        found.append("These settings aren't all validated on the same images.")
    for verdict, text in (
        ("can't tell", "The evidence can't tell {} from {}."),
        ("untested", "Nothing varies that could test {} against {}: add seeds."),
    ):
        if baseline and (names := [row.setting.name for row in rows if comparison.verdict(row, count) == verdict]):
            found.append(text.format(some(names), baseline.name))
    return found


def show(comparison: Comparison) -> None:
    table(*overview(comparison))
    if (
        any(
            (row.estimate and row.estimate.error) or (row.difference and row.difference.error)
            for row in comparison.rows
        )
        or comparison.is_named
    ):
        say()
        table(*evidence(comparison))
        say("\n" + textwrap.fill(" ".join(notes(comparison)), 120, break_on_hyphens=False, break_long_words=False))


def as_csv(comparison: Comparison) -> str:
    count, columns = comparison.comparisons, varied(comparison)
    has_map = any(row.setting.values("test/map") for row in comparison.rows)

    def record(number: int, row: Row) -> dict[str, Any]:
        setting, own, gap = row
        ends, gap_ends = comparison.interval_of(row) or (None, None), (gap and gap.interval(count)) or (None, None)
        fixed = {
            "rank": number + 1,
            "settings": setting.name,
            "folders": " ".join(run.folder.path.name for run in setting.runs),
            "status": setting.status,
            "val_top1": setting.mean("val/top1"),
            "val_top1_std": _std(setting, "val/top1"),
            "test_top1": setting.mean("test/top1"),
            "test_top1_std": _std(setting, "test/top1"),
            "train_seconds": setting.mean("train_seconds"),
            "train_top1": setting.mean("train/top1"),
            "out_of_fold_top1": setting.out_of_fold(),
            "parameters": setting.mean("parameters"),
            "metric": comparison.metric,
            "n": len(setting.values(comparison.metric)),
            **dict(zip(("mean", "mean_low", "mean_high"), (own and own.mean, *ends), strict=True)),
            **dict(
                zip(("difference", "difference_low", "difference_high"), (gap and gap.mean, *gap_ends), strict=True)
            ),
            "p": gap and gap.p_value(count),
            "compared_over": gap and gap.over,
            "verdict": comparison.verdict(row, count),
        }
        if has_map:
            fixed |= {"test_map": setting.mean("test/map"), "test_map_std": _std(setting, "test/map")}
        return fixed | {key: values[number] for key, values in columns.items() if key not in fixed}

    records = [record(number, row) for number, row in enumerate(comparison.rows)]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
        map(cell, own) for own in (records[0], *(own.values() for own in records))
    )
    return text.getvalue()


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(printable(text).split()))


def as_markdown(comparison: Comparison) -> str:
    header, rows, left = evidence(comparison, for_paper=True)
    head, *body = ["| " + " | ".join(map(_in_markdown, row)) + " |" for row in [header, *rows]]
    rule = "|" + "".join("---|" if n < left else "--:|" for n in range(len(header)))
    return "\n".join([head, rule, *body, "", _in_markdown(" ".join(notes(comparison))), ""])


def _in_tex(text: str) -> str:
    """Plain ASCII, which every engine takes. A character that TeX's own fonts lack is shown by its number."""

    def spelled(character: str) -> str:
        base, *marks = list(unicodedata.normalize("NFD", character))
        if character in TEX or (character.isascii() and character.isprintable()):
            return TEX.get(character, character)
        is_accented = base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in TEX_ACCENTS
        return f"\\{TEX_ACCENTS[marks[0]]}{{{base}}}" if is_accented else f"(U+{ord(character):04X})"

    return "".join(map(spelled, unicodedata.normalize("NFC", " ".join(text.split()))))


def as_latex(comparison: Comparison) -> str:
    header, rows, left = evidence(comparison, for_paper=True)

    def line(row: Sequence[str]) -> str:
        cells = (
            _in_tex(text) if n < left else re.sub(r"\{-\}(?=\d)", "$-$", _in_tex(text)) for n, text in enumerate(row)
        )
        return " & ".join(cells) + r" \\"

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            r"\centering\small",
            rf"\begin{{tabular}}{{{'l' * left}{'r' * (len(header) - left)}}}",
            *(r"\toprule", line(header), r"\midrule", *map(line, rows), r"\bottomrule"),
            r"\end{tabular}",
            rf"\caption{{{_in_tex(' '.join(notes(comparison)))}}}",
            "\\end{table}\n",
        ]
    )
