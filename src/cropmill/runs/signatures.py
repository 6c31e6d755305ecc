"""signatures.npz: the thumbnails by which a run's folder knows copies of its images."""

from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from cropmill.data.splitting.provenance import Provenance
from cropmill.files import atomically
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
