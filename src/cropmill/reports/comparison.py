"""A study's settings, ranked by validation, each against a baseline."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from cropmill.config.settings import direction_of
from cropmill.errors import UserError, closest, some
from cropmill.files import given_path
from cropmill.reports.statistics import ALPHA, Estimate, difference, difference_by_image, mean_of, unpaired
from cropmill.reports.study import SPLITS, Run, Setting, settings_among

# Shown as percentages.
SHARES = "top1", "top5", "mean_per_class", "calibration_error", "map", "f1_macro", "f1_micro", "exact_match"


class Row(NamedTuple):
    setting: Setting
    estimate: Estimate | None  # of the metric
    difference: Estimate | None  # from the baseline


@dataclass(frozen=True)
class Comparison:
    rows: list[Row]
    metric: str
    ranked_by: str | None
    baseline: Setting | None
    is_named: bool  # the user chose the baseline; otherwise it is the first row

    @property
    def is_share(self) -> bool:
        return self.metric.rpartition("/")[2] in SHARES

    @property
    def comparisons(self) -> int:
        """What is corrected for. A baseline that was picked as the best stands for every pair."""
        count = sum(row.estimate is not None for row in self.rows)
        return max(count - 1 if self.is_named else count * (count - 1) // 2, 1)

    def interval_of(self, row: Row) -> tuple[float, float] | None:
        ends = row.estimate and row.estimate.interval()
        return (max(ends[0], 0), min(ends[1], 1)) if ends and self.is_share else ends or None

    def verdict(self, row: Row, comparisons: int) -> str:
        if row.setting is self.baseline:
            return "baseline"
        p = row.difference and row.difference.p_value(comparisons)
        if p is None or row.difference is None:
            return "untested" if row.difference else ""
        return "can't tell" if p >= ALPHA else "higher" if row.difference.mean > 0 else "lower"


def compare(runs: Sequence[Run], metric: str | None = None, baseline: str | None = None) -> Comparison:
    settings, known = settings_among(runs), {name: 0 for run in runs for name in run.figures}
    monitors = {run.monitor for run in runs if run.figures}
    headline = "map" if all(run.config["data"]["multi_label"] for run in runs) else "top1"
    ranked_by, mode = monitors.pop() if len(monitors) == 1 else (f"val/{headline}", "max")
    metric = metric if metric in known or f"val/{metric}" not in known else f"val/{metric}"
    if metric is not None and metric not in known:
        raise UserError(
            f"no finished run has the metric '{metric}'{closest(metric, known)}. Name a column of metrics.csv."
        )
    if metric and metric != ranked_by and metric.startswith("val/"):
        ranked_by, mode = metric, direction_of(metric)

    def rank(setting: Setting) -> float:
        value = setting.mean(ranked_by)
        return math.inf if value is None else value if mode == "min" else -value

    settings.sort(key=rank)
    metric = metric or (ranked_by if ranked_by in known else f"test/{headline}")
    scored = [setting for setting in settings if setting.values(metric)]
    reference = _named(baseline, settings, metric) if baseline else next(iter(scored), None)
    rows = [
        Row(setting, None, None) if not setting.values(metric) else _row(setting, reference, metric)
        for setting in settings
    ]
    return Comparison(rows, metric, ranked_by if ranked_by in known else None, reference, bool(baseline))


def _named(baseline: str, settings: Sequence[Setting], metric: str) -> Setting:
    """By some of its `key=value` words, by a value alone, or by the folder of one of its runs."""

    def has(setting: Setting, word: str) -> bool:
        key, equals, value = word.lstrip("+").partition("=")
        values = [setting.value(key)] if equals else [own.partition("=")[2] for own in setting.words]
        return any(_same(own, value if equals else word) for own in values)

    words = re.split(r"[\s,]+(?=[\w.+]+=)", baseline.strip())
    places = {(base / given_path(baseline)).resolve() for base in (Path.cwd(), settings[0].runs[0].folder.path.parent)}
    found = (
        [setting for setting in settings if setting.name == baseline]
        or [setting for setting in settings if all(has(setting, word) for word in words)]
        or [setting for setting in settings if any(run.folder.path.resolve() in places for run in setting.runs)]
    )
    if len(found) != 1:
        names = [f"'{setting.name}'" for setting in found or settings]
        raise UserError(f"baseline '{baseline}' fits {len(found) or 'no'} settings. Give one of {some(names, 6)}.")
    if not found[0].values(metric):
        raise UserError(
            f"the baseline, {found[0].name}, has no finished run with {metric}. Finish it, or choose another."
        )
    return found[0]


def _same(first: str, second: str) -> bool:
    try:
        return float(first) == float(second)
    except ValueError:
        return first == second or {first, second} == {"", "null"}


def _row(setting: Setting, baseline: Setting | None, metric: str) -> Row:
    values, folds, (split, _, name) = setting.values(metric), setting.runs[0].folds, metric.partition("/")
    counts = setting.values(f"{split}/count").values()
    step = 1 / min(counts) if counts and name in ("top1", "top5", "mean_per_class") else 0.0
    estimate = mean_of(values, folds, step)
    if baseline is None or baseline is setting:
        return Row(setting, estimate, None)
    theirs, their_folds = baseline.values(metric), baseline.runs[0].folds
    if folds == their_folds:
        gap = difference(values, theirs, folds, step)
    else:
        gap = unpaired(estimate, mean_of(theirs, their_folds, step))
    if gap.over is None and name == "top1" and split in SPLITS:
        pairs = [(own, other) for own in setting.finished for other in baseline.finished]
        first, second = (_answers(run, split) for run in max(pairs, key=lambda pair: pair[0].repeat == pair[1].repeat))
        if first and second and first[0].equals(second[0]):
            gap = difference_by_image(first[1], second[1])
    return Row(setting, estimate, gap)


@lru_cache(maxsize=2)
def _answers(run: Run, split: str) -> tuple[Any, Any] | None:
    """Which images of a split a run scored, and which of them it got right."""
    import pyarrow as pa
    from pyarrow import compute, csv

    names = "path", "label", "true_label", "split"
    columns = csv.ConvertOptions(include_columns=names, column_types=dict.fromkeys(names, pa.string()))
    try:
        table = csv.read_csv(
            run.folder.predictions, parse_options=csv.ParseOptions(newlines_in_values=True), convert_options=columns
        )
    except (OSError, pa.ArrowException):  # an earlier release kept none
        return None
    table = table.filter(compute.equal(table["split"], split))
    right = compute.equal(table["label"], table["true_label"]).to_numpy()
    return (table.select(["path", "true_label"]), right) if len(right) else None
