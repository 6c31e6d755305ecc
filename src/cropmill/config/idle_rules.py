"""When each key has nothing to act on, as far as the config alone can tell. jobs/clashes.py knows the dataset too."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from cropmill.config.manifest import REMEMBERED
from cropmill.config.settings import Settings

Flat = Mapping[str, Any]  # a config with dotted keys
Rules = Iterator[tuple[str, str]]  # keys or whole sections, with spaces between them, and why they are idle

# These are defaults for other keys, and act only through them.
ONLY_INTERPOLATED = (
    "aug.flip", "data.flip", "data.recipe.crop", "data.recipe.eval", "data.recipe.pretrained",
    "data.recipe.weight_decay",
)  # fmt: skip
# For these, zero or false isn't the absence of something: it is on by other means, or zero is a value like any other.
ZERO_MATTERS = ("seed", "data.split_seed", "data.fold", "data.background", "data.recipe.", "optim.")

# The shared keys and groups that the commands that don't train read. `data.*` is a source's own keys, and so on.
_DECODING = "data.threads data.exif data.value_range data.background"
_SOURCE = (
    "data experiment data.* data._target_ data.root data.mirror data.classes data.include data.exclude "
    "data.multi_label data.label_separator data.on_error data.recipe.standard"
)
_SCORING = (
    "data.batch_size data.eval_batch_size data.image_size data.eval_size data.crop_fraction data.crop_mode "
    "data.interpolation test.tta test.precision trainer trainer.accelerator trust"
)
_DEVICES = "trainer.* trainer.devices trainer.num_nodes trainer.strategy sweep.parallel"
READ_BY = {
    "evaluate": f"{_DECODING} {_SOURCE} {_SCORING} {_DEVICES} data.compile data.cache data.recipe.only_own_classes "
    "metrics",
    "predict": f"{_DECODING} {_SCORING} data.path_column data.image_folder",
    "export": "data.root trust",
    "pack": f"{_DECODING} {_SOURCE} data.stride data.fraction",
}
SERVED_BY = {
    "checkpointing": "checkpoint.every_n_steps checkpoint.every_minutes",
    "schedule": "optim.schedule optim.warmup optim.warmup_epochs optim.hold optim.milestones optim.gamma",
    "freezing": "model.freeze model.unfreeze model.tail model.cached_views model.token_drop",
    "ema": "optim.ema optim.ema_every",
}
NO_FOLDER = "this dataset is read from no folder. For your own images, add data=folder"


def reads_no_folder(target: str, name: object) -> bool:
    """`name` is `data.name`, which for shards is a repository's."""
    is_from_hub = target.endswith("sources.shards.shards") and bool(name)
    return is_from_hub or target.endswith(("sources.digits.digits", "sources.fake.fake"))


def is_onnx(ckpt: object) -> bool:
    path = Path(str(ckpt)).expanduser()
    return path.suffix.lower() == ".onnx" and not path.is_dir()


def is_read(command: str, key: str, config: Flat) -> bool:
    """Whether a command reads a given key at all. Training's overrides are valid for inspect, preview and find-lr."""
    section, _, name = key.partition(".")
    sections: dict[str, Any] = {field.name: field.type for field in fields(Settings)}
    if command not in READ_BY or section not in (*sections, "experiment", "debug", "sweep", "trust"):
        return True
    read, own = READ_BY[command].split(), name.partition(".")[0]
    if section == "metrics":
        return section in read
    if command == "pack":
        read += [key] if section == "data" and own in REMEMBERED else []
    elif not config["ckpt"]:
        read += ["model", "model.*", "model._target_", "model.pretrained"]
    if command == "evaluate" and config["split"] == "val":
        read += ["data.val_fraction", "data.split_seed"]
    return key in read or (f"{section}.*" in read and own not in ("", *(f.name for f in fields(sections[section]))))


def asks_for_nothing(key: str, config: Flat) -> bool:
    """Switching off what isn't there is harmless, and so is stating what happens anyway."""
    value = config.get(f"choices.{key}", config.get(key, True))
    if key == "trainer.precision":
        return str(value).partition("-")[0] == str(config["test.precision"]).partition("-")[0]
    anyway = {
        "trainer.devices": 1,
        "trainer.num_nodes": 1,
        "logger": "csv",
        "logger.mode": "offline",
        "test.tta": "none",
        "test.enabled": True,
        "data.folds": None,
        "data.cache": "none",
    }
    return value == anyway[key] if key in anyway else not value and not key.startswith(ZERO_MATTERS)


def rules(command: str, config: Flat) -> Rules:
    if command in ("evaluate", "predict"):
        yield from _in_scoring(command, config)
    elif command == "export":
        yield from () if config["int8"] else [("data.root", "only int8=true reads images")]
    elif "data._target_" in config:
        yield from _about_data(config)
        yield from [("data.group_column", "a pack keeps no groups")] if command == "pack" else ()
        yield from () if command == "pack" else (*_about_the_model(config), *_about_optimisation(config))


def _in_scoring(command: str, config: Flat) -> Rules:
    if config["ckpt"]:
        yield "model", "the checkpoint brings its own network"
    if command == "predict" and config["trainer.devices"] != 1:
        yield "trainer.devices", "`cropmill predict` uses one device"
    if command == "predict" and is_onnx(config["ckpt"]):
        yield "embeddings", "an ONNX file gives only logits, and its run's checkpoint the rest"
        if str(config["test.precision"]) not in ("32", "32-true"):
            yield "test.precision", "an ONNX file computes in the types that it was exported with"
        if config["trainer.accelerator"] not in ("auto", "cpu"):
            yield "trainer.accelerator", "cropmill runs an ONNX file on the CPU"
    yield "trainer.precision", "scores are computed in test.precision"
    yield "aug data.mean data.std data.normalize data.white data.channels", "the weights bring their own preprocessing"


def _about_data(config: Flat) -> Rules:
    is_stated, named = config["data.mean"] is not None, config["data.normalize"]
    recipes = "data.recipe.normalize data.recipe.mean data.recipe.std"
    if reads_no_folder(str(config["data._target_"]), config["data.name"]):
        yield "data.root", NO_FOLDER
    if not config["data.multi_label"]:
        yield "data.label_separator", "it needs data.multi_label=true"
    if config["data.folds"]:
        yield "data.val_fraction", "data.folds takes its place"
    else:
        yield "data.fold", "it needs data.folds"
    if not config["data.start_size"]:
        yield "data.grow", "it needs data.start_size"
    if not is_stated and "Normalize" not in f"{config['aug.train']}{config['aug.eval']}":
        yield "data.white", "it is the scale of data.mean and data.std, which aren't set"
    if is_stated:
        yield f"aug.normalize {recipes} {'' if named == 'caffe' else 'data.normalize'}", "data.mean comes first"
    if named:
        yield "aug.normalize", "data.normalize comes first"
    if (named or config["aug.normalize"] or "dataset") != "dataset":
        yield recipes, "another normalisation is chosen"
    if config["data.recipe.mean"]:
        yield "data.recipe.normalize", "data.recipe.mean comes first"
    if config["data.crop_fraction"]:
        yield "aug.crop_fraction data.recipe.crop_fraction", "data.crop_fraction comes first"
    if config["aug.crop_fraction"]:
        yield "data.recipe.crop_fraction", "the preset's comes first. Use data.crop_fraction"


def _is_left_to_tiers(key: str, config: Flat) -> bool:
    return config[key] is None and f"'{key}'" in str(config["tiers"])


def _about_the_model(config: Flat) -> Rules:
    is_trained = config["model.pretrained"] or config["model.init_from"]
    if config["model.init_from"] or (is_trained and str(config["model._target_"]).startswith("cropmill.")):
        if not config["data.normalize"]:
            keys = "aug.normalize data.recipe.normalize data.recipe.mean data.recipe.std"
            yield keys, "trained weights bring their own. Use data.normalize"
        yield "aug.crop_fraction data.recipe.crop_fraction", "trained weights bring their own. Use data.crop_fraction"
    if config["optim.lr"]:
        yield "optim.default_lr model.finetune_lr_scale", "optim.lr is set"
    if is_trained:
        yield "optim.default_lr.scratch", "the weights are pretrained"
    else:
        yield "optim.default_lr.pretrained model.finetune_lr_scale", "the weights aren't pretrained"
    if not config["model.freeze"] or config["model.unfreeze"]:
        yield "model.tail model.cached_views", "it needs model.freeze=true, without model.unfreeze"
    elif not (config["model.tail"] or _is_left_to_tiers("model.tail", config)):
        yield "optim.layer_decay model.token_drop", "only the head is trained"
    if not (config["model.cached_views"] or _is_left_to_tiers("model.cached_views", config)):
        yield "model.token_drop", "it needs model.cached_views"
    if config["logger._target_"]:
        yield "logger.run_name logger.mode logger.upload", "only logger=wandb reads it"
    elif config["logger.name"] != "wandb":
        keys = "logger.run_name logger.project logger.entity logger.group logger.tags logger.mode logger.upload"
        yield keys, "only logger=wandb reads it"
    if not config["test.enabled"]:
        yield "test.tta", "test.enabled is false"
    yield "data.recipe.only_own_classes", "only `cropmill evaluate` reads it"


def _about_optimisation(config: Flat) -> Rules:
    name, schedule = None if config["optim._target_"] else config["optim.name"], config["optim.schedule"]
    if config["trainer.max_epochs"] == 0:
        training = "optim loss scheduler aug.train aug.flip data.flip aug.alternate_flip aug.mixup aug.cutmix aug.erase"
        training += " aug.views data.start_size model.tail model.token_drop model.unfreeze model.drop_path"
        training += " trainer.max_steps trainer.limit_train_batches trainer.accumulate_grad_batches trainer.patience"
        yield f"{training} trainer.gradient_clip_val data.recipe.epochs", "with trainer.max_epochs=0, no step is taken"
    if config["trainer.max_epochs"] or config["trainer.max_steps"] or _is_left_to_tiers("trainer.max_epochs", config):
        yield "data.recipe.epochs", "trainer.max_epochs and trainer.max_steps come first"
    if config["loss._target_"]:
        yield "optim.loss", "loss._target_ takes its place"
    if config["scheduler._target_"]:
        yield SERVED_BY["schedule"], "scheduler._target_ takes its place, and has keys of its own"
    for callback, keys in SERVED_BY.items():
        if not config[f"callbacks.{callback}._target_"]:
            yield keys, f"callbacks.{callback} is removed"
    if config["optim._target_"]:
        yield "optim.name optim.default_lr model.finetune_lr_scale", "optim._target_ takes its place"
    elif name == "adamw":
        yield "optim.momentum optim.nesterov", "optim=adamw has optim.betas in its place"
    else:
        yield "optim.betas", "only optim=adamw has betas"
    if not config["optim.momentum"]:
        yield "optim.nesterov", "optim.momentum is 0"
    if name != "muon":
        yield "optim.muon", "only optim=muon reads it"
    else:
        yield "optim.decay_all", "with Muon, optim.muon.rest_decay decays the norms and biases"
        if config["optim.muon.renormalize"]:
            yield "optim.weight_decay", "optim.muon.renormalize takes its place"
    if not config["optim.weight_decay"]:
        yield "optim.decay_all", "optim.weight_decay is 0"
    if schedule == "one_cycle":
        yield "optim.warmup optim.warmup_epochs", "one_cycle has its own rise"
    if config["optim.warmup_epochs"] is not None:
        yield "optim.warmup", "optim.warmup_epochs takes its place"
    if schedule not in ("cosine", "linear"):
        yield "optim.hold", "only the cosine and linear schedules hold"
    if schedule != "step":
        yield "optim.milestones optim.gamma", "only optim.schedule=step reads it"
    if not config["optim.ema"]:
        yield "optim.ema_every", "optim.ema is 0"
