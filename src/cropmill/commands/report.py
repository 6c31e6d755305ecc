"""`cropmill report`: compare runs, in the terminal and as a file."""

import os
from collections.abc import Sequence
from pathlib import Path

from cropmill.console import say
from cropmill.errors import UserError
from cropmill.files import claim_outputs, given_path, write_text
from cropmill.launch.job import Job
from cropmill.reports import tables
from cropmill.reports.comparison import Comparison, compare
from cropmill.reports.curves import curves
from cropmill.reports.effects import effects
from cropmill.reports.render import write_page
from cropmill.reports.study import find_runs
from cropmill.runs.folder import shown

SWEEP_FILES = ("multirun.yaml", "summary.csv", "study.log", "config.yaml")
TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": tables.as_latex}


def run(jobs: Sequence[Job]) -> int:
    roots = [given_path(job.config["runs"]) for job in jobs]
    outputs = [
        given_path(job.config["output"] or root / "comparison.html") for job, root in zip(jobs, roots, strict=True)
    ]
    for output in outputs:
        if output.suffix.lower() not in (*TABLES, ".html", ".htm", ".svg"):
            raise UserError(f"output is {output}, but it should end in .html, .csv, .md, .tex or .svg.")
    found = {root: find_runs(root) for root in roots}
    folders = (run.folder for runs in found.values() for run in runs)
    read = (
        file for folder in folders for file in (*folder.files, *(folder.path.parent / name for name in SWEEP_FILES))
    )
    claim_outputs(outputs, jobs[0].config["overwrite"], read)
    for job, root, output in zip(jobs, roots, outputs, strict=True):
        metric, baseline = (None if job.config[key] is None else str(job.config[key]) for key in ("metric", "baseline"))
        comparison = compare(found[root], metric, baseline)
        tables.show(comparison)
        _write(comparison, root, output)
        say(f"\nWritten: {shown(output)}")
    return 0


def _write(comparison: Comparison, root: Path, output: Path) -> None:
    if kind := TABLES.get(output.suffix.lower()):
        return write_text(output, kind(comparison))
    charts = curves(comparison)
    if output.suffix.lower() == ".svg":
        if not charts:
            raise UserError(f"the runs in {root} have no curves to draw. Choose another kind of output.")
        return write_page(output, "curves.svg", charts=charts)
    pages = [[run.folder.path / "report.html" for run in row.setting.runs] for row in comparison.rows]
    write_page(
        output,
        "comparison.html",
        title=f"Runs in {root}",
        evidence=tables.evidence(comparison, for_paper=True),
        notes=tables.notes(comparison),
        overview=tables.overview(comparison),
        links=[
            [(page.parent.name, os.path.relpath(page, output.parent)) for page in own if page.exists()] for own in pages
        ],
        search=effects(root, comparison),
        charts=charts,
    )
