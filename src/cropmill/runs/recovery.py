"""Where a run goes on from, and keeping what going on would replace."""

import shutil
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.runs import checkpoint
from cropmill.runs.checkpoint import DamagedError, ModelSpec
from cropmill.runs.folder import RunFolder, shown
from cropmill.runs.migrations import state_from_format_1
from cropmill.runs.state import State


class ResumePoint(NamedTuple):
    path: Path
    spec: ModelSpec
    state: State
    weights: str  # raw or ema
    held_out: Tensor | None  # the best weights' answers for the validation images
    notes: list[str]  # about checkpoints that are missing or damaged


def resume_point(folder: RunFolder) -> ResumePoint | None:
    """The newest whole checkpoint, or None for a run that has yet to save one."""
    whole, faults = [], {}
    for path in folder.last, folder.best:
        try:
            spec, stored = checkpoint.load(path)
            state = State(**(state_from_format_1(stored["state"]) if spec.version == 1 else stored["state"]))
            whole.append(ResumePoint(path, spec, state, stored["weights"], stored.get("held_out"), []))
        except DamagedError:
            faults[path] = "damaged" if path.exists() else "missing"
    if not whole:
        if "damaged" in faults.values() or folder.result.get("steps"):
            raise UserError(
                f"{folder.shown} has no whole checkpoint to go on from: last.ckpt is {faults[folder.last]}, and "
                f"best.ckpt is {faults[folder.best]}. Restore one, or start a new run in another folder."
            )
        return None
    point = max(whole, key=lambda point: point.state.step)
    if folder.last in faults:
        point.notes.append(f"{shown(folder.last)} is {faults[folder.last]}, so this goes on from best.ckpt")
    if folder.best in faults and point.state.best_value is not None:
        point.notes.append(
            f"{shown(folder.best)} is {faults[folder.best]}, so the best weights are chosen from here on"
        )
        point.state.best, point.state.best_value, point.state.stale = None, None, 0
        point = point._replace(held_out=None)
    return point


def keep_earlier(folder: RunFolder, is_starting_over: bool) -> None:
    """Copy what a finished run ended with into earlier/, or the figures of steps whose checkpoint was lost."""
    result = folder.result
    if result.get("status") == "finished":
        place = folder.earlier / f"step-{result['steps']}"
        for path in folder.config_file, folder.metrics, folder.path / "report.html", folder.predictions, folder.best:
            _copy(path, place)
        scores = {key: value for key, value in result.items() if key not in ("earlier", "format", "status")}
        others = [own for own in result.get("earlier", []) if own["steps"] != result["steps"]]
        folder.write("result.json", result | {"earlier": [*others, scores]})
    elif is_starting_over and folder.metrics.exists():
        _copy(folder.metrics, folder.earlier / f"attempt-{len(folder.read('run.json').get('attempts', []))}")


def _copy(path: Path, folder: Path) -> None:
    if path.exists() and not (folder / path.name).exists():
        with atomically(folder / path.name) as temporary:
            shutil.copyfile(path, temporary)
