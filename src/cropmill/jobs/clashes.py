"""Settings that clash, or have no effect, once the dataset is known. config/idle_rules.py has the rest."""

from collections.abc import Iterable

from pytorch_lightning import Callback, LightningModule, Trainer

from cropmill.arguments import locate, parameters_of
from cropmill.augment import ops
from cropmill.config.idle import key_of, no_effect
from cropmill.config.idle_rules import Rules
from cropmill.config.settings import Settings
from cropmill.data.decoding.encoded import EncodedPhotos
from cropmill.errors import UserError
from cropmill.launch.job import Job
from cropmill.training.datamodule import ImageData
from cropmill.training.inputs import is_imagenet
from cropmill.training.optim import STEP_COUNTS
from cropmill.training.run import Run


def refuse_clashes(job: Job, data: ImageData, step: int) -> None:
    settings = data.settings
    monitor = settings.checkpoint.monitor
    if data.dataset.val is None and monitor.startswith("val") and monitor not in ("val/top1", "val/map"):
        raise UserError(
            f"checkpoint.monitor is {monitor}, but there are no validation images. Raise data.val_fraction."
        )
    if monitor.startswith("test/"):
        raise UserError(f"checkpoint.monitor is {monitor}, but the test never chooses weights. Use its val/ figure.")
    planned = job.folder.read("run.json").get("total_steps", data.total_steps) if step else data.total_steps
    if (
        settings.scheduler.get("_target_")
        and planned != data.total_steps
        and _takes(settings.scheduler["_target_"], STEP_COUNTS)
    ):
        raise UserError(
            f"this run's scheduler was made for {planned:,} steps, so its length can't change. "
            f"Start a new run from its weights with model.init_from={job.folder.shown}."
        )
    if settings.trainer.patience and data.dataset.val is None and monitor.startswith("val"):
        raise UserError("trainer.patience needs validation images, and there are none. Raise data.val_fraction.")
    if step > data.total_steps:
        raise UserError(
            f"this run is at step {step:,}, past its new end, {data.total_steps:,}. Give it more epochs or steps."
        )
    if len(data.classes) < 2:
        raise UserError(
            f"{data.train_split.origin} has only the class '{data.classes[0]}'. Set "
            "data.root to the folder that holds the classes."
        )
    listed = data.train_split.labels  # with the hold-out, and with what data.stride leaves out
    if settings.data.multi_label and not step and (listed.sum(1) == 1).all():
        raise UserError(
            f"data.multi_label is set, but each image in {data.train_split.origin} has exactly one label, such as "
            f"'{max(data.classes, key=len)}'. If that is a list, set data.label_separator. "
            "If not, leave data.multi_label out."
        )


def _takes(target: str, names: Iterable[str]) -> bool:
    return not parameters_of(locate(target)).keys().isdisjoint(names)


def _about_parts(settings: Settings) -> Rules:
    filled = [(settings.optim.target, name) for name in ("momentum", "nesterov", "betas")]
    for target, name in (*filled, (settings.loss.get("_target_"), "label_smoothing")):
        if target and not _takes(target, [name]):
            yield f"optim.{name}", f"{target} has no such argument"


class RefuseIdleOptimKeys(Callback):
    """Only when fitting starts is it known whether the module's `configure_optimizers` uses the config's."""

    def __init__(self, job: Job, run: Run) -> None:
        self._job, self._run = job, run

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        target = self._run.settings.module["_target_"]
        if self._run.made_optimiser or _takes(target, ["run"]):
            return
        used = ["optim.loss", "optim.label_smoothing", "optim.ema", "optim.ema_every"]
        used += ["optim.lr"] if _takes(target, ["lr"]) else []
        for key in map(key_of, self._job.overrides):
            if key.partition(".")[0] in ("optim", "scheduler") and key not in used:
                raise no_effect(key, f"{target} makes its own optimiser")


def refuse_idle_for_data(job: Job, data: ImageData) -> None:
    if data.settings.test.tta != "none" and data.dataset.test is None:
        raise no_effect("test.tta", "there is no test split. `cropmill evaluate` can apply it to the validation images")
    for keys, reason in (*_about_parts(data.settings), *_about_splits(data), *_about_pixels(data)):
        for key in filter(job.was_given, keys.split()):
            raise no_effect(key, reason)


def _about_splits(data: ImageData) -> Rules:
    own, val = data.settings.data, data.dataset.val
    has_own_val = val is not None and val.images is not data.train_split.images
    if has_own_val and own.val_fraction:
        yield "data.val_fraction", "the dataset has a validation split of its own"
    if val is None and (own.val_fraction or own.folds) and data.settings.model.pretrained and is_imagenet(own):
        yield (
            "data.val_fraction data.folds",
            "pretrained weights have seen ImageNet's training images, so none are held out",
        )
    if (has_own_val or not (own.val_fraction or own.folds)) and own.fraction == 1:
        yield "data.split_seed", "no images are held out"
    if val is None:
        yield "trainer.check_val_every_n_epoch", "there are no validation images"
    if len(data.dataset.splits) == 1:
        yield "data.group_column data.group_pattern", "no images are held out"


def _about_pixels(data: ImageData) -> Rules:
    own, aug, pipeline = data.settings.data, data.settings.aug, data.train_pipeline()
    all_ops = (*pipeline.ops, *data.eval_pipeline.ops)
    if own.start_size and data.size_in(0) == pipeline.target.size:
        yield "data.start_size", "no epoch would be smaller than the last"
    if not isinstance(data.train_split.images, EncodedPhotos):
        yield "data.exif data.value_range data.background", "these images aren't decoded from files"
    if own.recipe.standard:
        yield "data.exif", "a standard dataset's images are used as stored"
    if not any(isinstance(op, ops.Resize) and not (op.size or op.squash or op.crop_fraction) for op in all_ops):
        yield "data.crop_fraction data.crop_mode aug.crop_fraction data.recipe.crop_fraction", "no Resize follows it"
    if (size := data.train_split.image_size) and size[0] * pipeline.size[1] == size[1] * pipeline.size[0]:
        yield "data.crop_mode", "the images already have the shape of the model's input"
    if not (pipeline.resizes or data.eval_pipeline.resizes or own.start_size):
        yield "data.interpolation", "no image is resized"
    if not any(getattr(op, "size", None) or isinstance(op, ops.RandomResize) for op in all_ops):
        yield "aug.sizes_for", "no op states a size"
    if aug.alternate_flip and not any(isinstance(op, ops.AlternatingFlip) for op in pipeline.ops):
        yield "aug.alternate_flip", "the preset doesn't flip"
