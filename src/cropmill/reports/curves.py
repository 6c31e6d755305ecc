"""The learning curves of a comparison's best settings, each with a band over its runs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from cropmill.files import printable
from cropmill.reports.charts import COLOURS, Series, line_chart
from cropmill.reports.comparison import Comparison
from cropmill.runs.history import read_history

History = Sequence[Mapping[str, float]]


def _series(name: str, histories: Sequence[History], across: str, up: str) -> Series:
    """The mean and its standard deviation, over the epochs that all the runs reached."""
    at: dict[float, list[Mapping[str, float]]] = defaultdict(list)
    for history in histories:
        for epoch, row in {
            round(row["epoch"], 2): row for row in history if abs(row.get(up, math.inf)) < math.inf
        }.items():
            at[epoch].append(row)
    most = max(map(len, at.values()), default=0)
    shared = [rows for _, rows in sorted(at.items()) if len(rows) == most]
    points = [(fmean(row[across] for row in rows), fmean(row[up] for row in rows)) for rows in shared]
    return Series(printable(name), points, [stdev(row[up] for row in rows) for rows in shared] if most > 1 else ())


def curves(comparison: Comparison) -> list[dict[str, Any]]:
    """The baseline is always among them."""
    best = [row.setting for row in comparison.rows][: len(COLOURS)]
    drawn = best if comparison.baseline in (None, *best) else [*best[:-1], comparison.baseline]
    histories = {
        own.name: [read_history(run.folder.metrics) for run in own.finished or own.runs] for own in drawn if own
    }
    is_curve = not comparison.metric.startswith("test/") and any(
        comparison.metric in row for own in histories.values() for rows in own for row in rows
    )
    figure = comparison.metric if is_curve else "val/map" if comparison.metric.endswith("/map") else "val/top1"
    views = dict.fromkeys([(figure, "epoch"), (figure, "seconds"), ("train/loss", "epoch")])
    charts = (
        line_chart(up, across, [_series(name, own, across, up) for name, own in histories.items()])
        for up, across in views
    )
    return list(filter(None, charts))
