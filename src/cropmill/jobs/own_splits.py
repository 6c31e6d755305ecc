"""The training and validation images of a stored model, found again wherever its dataset now is."""

from dataclasses import replace

from cropmill.config.idle import no_effect
from cropmill.config.idle_rules import reads_no_folder
from cropmill.config.settings import DataSettings, section
from cropmill.config.trust import findable, refuse_untrusted
from cropmill.data.dataset import Dataset
from cropmill.data.split import Split
from cropmill.data.splitting.contents import contents_of
from cropmill.data.splitting.provenance import ROLES, VAL, Provenance
from cropmill.errors import UserError
from cropmill.jobs.training_images import provenance_of
from cropmill.launch.job import Job
from cropmill.runs.trained import Trained
from cropmill.storage.remote import was_read_before
from cropmill.training.inputs import division_of

MOVED = "If the run's images have moved, add data.root=<their folder>."


def own_data(job: Job, trained: Trained) -> DataSettings:
    """The run's, at any `data.root` that was given. A stranger's file doesn't choose whom we contact."""
    stored, root = trained.spec.data, job.config["data"]["root"]
    if not stored:
        raise UserError(f"{trained.path} doesn't name its dataset. Give the run that it was exported from.")
    if root is not None and reads_no_folder(stored["_target_"], stored.get("name")):
        raise no_effect("data.root", "this run's dataset is read from no folder")
    refuse_untrusted({"data": stored}, str(trained.path), job.config["trust"], job.config_dir)
    data = section(DataSettings, stored | {"mirror": None} | ({} if root is None else {"root": root}), "data")
    if root is None and isinstance(data.root, str) and not was_read_before(data.root):
        raise UserError(
            f"this model's dataset is at {data.root}, which you haven't used here. "
            f"To read it, add data.root={data.root}."
        )
    return data


def own_splits(job: Job, trained: Trained, data: DataSettings, threads: int) -> Dataset:
    """With a train and a val split, whose labels are the model's. Images that came after the run are in neither."""
    spec = trained.spec
    with findable({"data": spec.data}, job.config_dir):
        try:
            division = division_of(data, threads, spec.preprocessing.pixels)
        except UserError as error:
            raise UserError(f"{error} {MOVED}") from error
        provenance = provenance_of(spec, trained.path, job, data, threads)
    if not (provenance and provenance.is_exact):
        raise UserError(
            f"{trained.path} doesn't record which images it held out, and they can't be found again in {data.root}. "
            "Give the folder of a finished run, with its images as they were."
        )
    if not (held_out := int((provenance.roles == VAL).sum())):
        raise UserError(
            "this run has no validation images to check the model on. "
            "Train with data.val_fraction above 0, or leave out int8=true."
        )
    dataset = division.restored(provenance) or _by_content(division.source, provenance, threads)
    train, val = (split and split.relabelled(spec.classes) for split in (dataset.train, dataset.val))
    if not (train and val):
        raise UserError(
            f"{data.root} has none of the images that this run {'held out' if train else 'trained on'}. {MOVED}"
        )
    changed = f"the run held out {held_out:,} image(s); {val.origin} now has {len(val):,} of them and their copies"
    return replace(dataset, train=train, val=val, test=None, notes=[changed] if len(val) != held_out else [])


def _by_content(source: Dataset, provenance: Provenance, threads: int) -> Dataset:
    """For a dataset that has changed since."""

    def among(split: Split | None, role: str) -> Split | None:
        if not split:
            return None
        contents = contents_of(split, threads, provenance.contents.signatures is not None)
        return split.only(split.rows[provenance.roles_of(contents) == ROLES[role]])

    return replace(
        source, train=among(source.train, "train"), val=among(source.val, "val") or among(source.train, "val")
    )
