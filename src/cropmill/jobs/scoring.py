"""What `evaluate` and `predict` share: the model that they use, and the size of their batches."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from cropmill.config.settings import DataSettings, Settings
from cropmill.errors import UserError
from cropmill.files import given_path
from cropmill.launch.job import Job
from cropmill.runs.checkpoint import ModelSpec
from cropmill.runs.onnx_model import OnnxModel
from cropmill.runs.trained import Trained

CPU_BATCH_PIXELS = 8 * 224 * 224  # larger batches leave the caches, and are slower
GPU_BATCH = 128


def trained_for(job: Job, settings: Settings) -> Trained:
    """What `ckpt=` or `model=` names, with any preprocessing that the command line sets outright."""
    config = job.config
    trained = (
        Trained.load(Path(str(config["ckpt"])), config["trust"], job.config_dir)
        if config["ckpt"]
        else Trained.published(settings)
    )
    return replace(trained, spec=_as_asked(trained.spec, job, settings.data))


def onnx_model_for(job: Job, settings: Settings) -> OnnxModel:
    """Like `trained_for`. Its size was fixed when it was traced."""
    path = given_path(job.config["ckpt"])
    model = OnnxModel.load(path, job.config["trust"], job.config_dir)
    spec = _as_asked(model.spec, job, settings.data)
    if spec.preprocessing.target.size != (size := model.spec.preprocessing.target.size):
        raise UserError(
            f"{path} takes only {size[0]}×{size[1]} images. Leave out data.image_size and data.eval_size, "
            "or give the run that it was exported from."
        )
    return replace(model, spec=spec)


def _as_asked(spec: ModelSpec, job: Job, data: DataSettings) -> ModelSpec:
    given: dict[str, Any] = {"size": data.image_size} if job.was_given("data.image_size") else {}
    keys = {"size": "eval_size"} | {key: key for key in ("crop_fraction", "crop_mode", "interpolation")}
    given |= {name: getattr(data, key) for name, key in keys.items() if job.was_given(f"data.{key}")}
    preprocessing = spec.preprocessing
    target = replace(preprocessing.target, **{name: value for name, value in given.items() if value})
    stated: dict[str, Any] = {
        "exif": data.exif is not False,
        "value_range": data.value_range,
        "background": data.background,
    }
    pixels = replace(
        preprocessing.pixels, **{key: value for key, value in stated.items() if job.was_given(f"data.{key}")}
    )
    return replace(spec, preprocessing=replace(preprocessing, target=target, pixels=pixels))


def scoring_batch_size(job: Job, data: DataSettings, size: tuple[int, int], accelerator: str, ranks: int = 1) -> int:
    """The user's, or else what suits the device. A dataset's own was chosen for training."""
    given = data.eval_batch_size or (job.was_given("data.batch_size") and data.batch_size)
    return given or ranks * (cpu_batch_size(size) if accelerator == "cpu" else GPU_BATCH)


def cpu_batch_size(size: tuple[int, int]) -> int:
    return max(CPU_BATCH_PIXELS // math.prod(size), 1)
