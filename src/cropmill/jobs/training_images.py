"""Finding out which images a stored model has trained on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cropmill.config.settings import DataSettings, section
from cropmill.config.trust import findable, refuse_untrusted
from cropmill.data.splitting.provenance import Provenance
from cropmill.errors import UserError
from cropmill.jobs.recovered_split import division_for, recovered
from cropmill.launch.job import Job
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.folder import RunFolder
from cropmill.runs.signatures import stored_provenance


def provenance_of(
    spec: ModelSpec, path: Path | None, job: Job, at_hand: DataSettings, threads: int
) -> Provenance | None:
    """None for published weights, for those saved before their remote shards were read, and for a model of format 1
    whose images are neither where they were nor `at_hand`."""
    folder = RunFolder.holding(path) if path else None
    if spec.images or not spec.data:
        stored = stored_provenance(spec, folder) if spec.images else None
        return stored if stored and stored.is_read else None
    return _of_format_1(spec, path, folder, job, at_hand, threads)


def _of_format_1(
    spec: ModelSpec, path: Path | None, folder: RunFolder | None, job: Job, at_hand: DataSettings, threads: int
) -> Provenance | None:
    """If its dataset has changed past recognition, all of its training split counts as trained on."""
    stored, record = (
        section(DataSettings, spec.data | {"mirror": None}, "data"),
        folder.read("run.json") if folder else {},
    )
    # Opening a standard dataset could download it, and a stranger's file doesn't choose whom we contact.
    roots: list[Path | str] = [] if stored.recipe.standard or isinstance(stored.root, str) else [stored.root]
    roots += [at_hand.root] if at_hand.target == stored.target else []
    trust, at_worst = job.trusted, None
    for root in dict.fromkeys(roots):
        with suppress(UserError), findable({"data": spec.data}, job.config_dir):
            refuse_untrusted({"data": spec.data}, str(path), trust, job.config_dir)
            data = replace(stored, root=root, mirror=at_hand.mirror)
            division = division_for(spec, data, threads)
            if found := recovered(division, spec, data, record, grown=True):
                return found.provenance
            at_worst = at_worst or (division.recorded(division.source).provenance if root == stored.root else None)
    return at_worst and replace(at_worst, is_exact=False)
