"""`cropmill report`: compare runs, in the terminal and as a page."""

import os
from collections.abc import Sequence
from pathlib import Path

from cropmill.console import say
from cropmill.errors import UserError
from cropmill.files import claim_outputs, given_path
from cropmill.launch.job import Job
from cropmill.reports import comparison
from cropmill.reports.charts import Series, line_chart
from cropmill.reports.render import write_page
from cropmill.runs.folder import RunFolder, shown
from cropmill.runs.history import read_history

DRAWN = 8  # the best runs, whose curves are drawn
SWEEP_FILES = ("multirun.yaml", "summary.csv", "study.log", "config.yaml")


def run(jobs: Sequence[Job]) -> int:
    roots = [given_path(job.config["runs"]) for job in jobs]
    found = list(map(_runs_in, roots))
    outputs = [
        given_path(job.config["output"] or root / "comparison.html") for job, root in zip(jobs, roots, strict=True)
    ]
    read = (
        file
        for folders in found
        for folder in folders
        for file in (*folder.files, *(folder.path.parent / name for name in SWEEP_FILES))
    )
    claim_outputs(outputs, jobs[0].config["overwrite"], read)
    for root, folders, output in zip(roots, found, outputs, strict=True):
        groups = comparison.compare(folders)
        comparison.show(groups)
        _write_page(groups, root, output)
        say(f"\nPage: {shown(output)}")
    return 0


def _runs_in(root: Path) -> list[RunFolder]:
    results = sorted(file for depth in range(4) for file in root.glob("*/" * depth + "result.json"))
    folders = [RunFolder(file.parent) for file in results if file.with_name("config.yaml").exists()]
    if not folders:
        raise UserError(f"there are no runs in {root}. Set runs= to a sweep's folder, or to outputs.")
    return folders


def _write_page(groups: Sequence[comparison.Group], root: Path, output: Path) -> None:
    histories = {group.name: read_history(group.folders[0].metrics) for group in groups[:DRAWN]}
    views = (
        ("Validation top-1", "val/top1", "epoch"),
        ("Validation top-1", "val/top1", "seconds"),
        ("Training loss", "train/loss", "epoch"),
    )
    charts = [
        line_chart(title, across, [Series.of(name, rows, across, column) for name, rows in histories.items()])
        for title, column, across in views
    ]
    reports = [[f.path / "report.html" for f in group.folders if (f.path / "report.html").exists()] for group in groups]
    links = [[(path.parent.name, os.path.relpath(path, output.parent)) for path in paths] for paths in reports]
    header, rows = comparison.rows_of(groups)
    write_page(
        output,
        "comparison.html",
        title=f"Runs in {root}",
        header=header,
        rows=rows,
        links=links,
        charts=[c for c in charts if c],
    )
