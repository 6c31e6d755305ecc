"""Finding out which images a stored model has trained on."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from cropmill.config.settings import DataSettings, section
from cropmill.config.trust import findable, refuse_untrusted
from cropmill.data.splitting.provenance import Provenance
from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.jobs.recovered_split import division_for, recovered
from cropmill.launch.job import Job
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.folder import RunFolder


def save_signatures(folder: RunFolder, provenance: Provenance) -> None:
    if provenance.contents.signatures is not None:
        with atomically(folder.signatures) as temporary, temporary.open("wb") as file:
            np.savez(file, digests=provenance.contents.digests, signatures=provenance.contents.signatures)


def stored_provenance(spec: ModelSpec, folder: RunFolder | None) -> Provenance:
    """A checkpoint by itself knows identical images. With its run folder it also knows their copies."""
    assert spec.images is not None
    bare = Provenance.from_plain(spec.images)
    if folder:
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(folder.signatures) as stored:
            if np.array_equal(stored["digests"], bare.contents.digests):
                return Provenance.from_plain(spec.images, stored["signatures"])
    return bare


def provenance_of(
    spec: ModelSpec, path: Path | None, job: Job, at_hand: DataSettings, threads: int
) -> Provenance | None:
    """None for published weights, and for a model of format 1 whose images are neither where they were nor `at_hand`.

    If that model's dataset has changed past recognition, all of its training split counts as trained on.
    """
    folder = RunFolder.holding(path) if path else None
    if spec.images or not spec.data:
        return stored_provenance(spec, folder) if spec.images else None
    stored, record = (
        section(DataSettings, spec.data | {"mirror": None}, "data"),
        folder.read("run.json") if folder else {},
    )
    roots = [] if stored.recipe.standard else [stored.root]  # opening a standard dataset could download it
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
