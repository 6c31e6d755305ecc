"""What a search has found: each parameter's effect, and the command of its best trial."""

import shlex
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from cropmill.config.compose import unquoted
from cropmill.config.idle import key_of
from cropmill.reports.charts import Series, line_chart
from cropmill.reports.comparison import Comparison
from cropmill.reports.tables import Table
from cropmill.runs.folder import RunFolder


def command_of(trial: RunFolder) -> str:
    """What trains it alone."""
    words = [
        unquoted(word)
        for word in trial.config()["overrides"]
        if key_of(word).partition(".")[0] not in ("search", "sweep")
    ]
    recorded = shlex.split(trial.read("run.json").get("command", ""))
    return shlex.join(["cropmill", "train", *words, *(recorded[-2:] if recorded[-2:-1] == ["--config-dir"] else [])])


def effects(root: Path, comparison: Comparison) -> dict[str, Any] | None:
    """None unless `root` is a search's folder. A range gets a chart, and a choice a table."""
    figure = comparison.ranked_by
    trials = [
        (row.setting, value) for row in comparison.rows if figure and (value := row.setting.mean(figure)) is not None
    ]
    if not (trials and (root / "study.log").exists()):
        return None
    charts, tables = [], []
    for key, sweep in RunFolder(root).config()["search"]["space"].items():
        tried = [(setting.runs[0].value(key), value) for setting, value in trials]
        if "interval" in sweep:
            points = Series("a trial", sorted((float(own), value) for own, value in tried), is_joined=False)
            charts.append(line_chart(f"{figure} by {key}", key, [points], log_x="log" in sweep))
            continue
        by_choice = defaultdict(list)
        for own, value in tried:  # the best comes first
            by_choice[own].append(value)
        rows = [
            [own, str(len(values)), f"{fmean(values):.4g}", f"{values[0]:.4g}"] for own, values in by_choice.items()
        ]
        tables.append(Table([key, "trials", f"mean {figure}", "best"], rows, 1))
    return {"command": command_of(trials[0][0].finished[0].folder), "charts": charts, "tables": tables}
