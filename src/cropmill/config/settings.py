"""The configuration as checked, typed values. conf/base.yaml holds the defaults, and says what each key means."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat, PlainValidator

from cropmill.arguments import (
    BelowOne,
    Count,
    Natural,
    NonNegative,
    Positive,
    Probability,
    Share,
    Size,
    checked,
    checked_value,
    refuse_unknown,
)
from cropmill.errors import NO_ROOT, UserError
from cropmill.files import given_root


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _root(value: Any) -> Path | str:
    if value is None:
        raise UserError(NO_ROOT)
    return given_root(value)


def _precision(value: Any) -> Any:
    return {"32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed"}.get(str(value), value)


def _unless_endless(value: Any) -> Any:
    return None if value == -1 else value


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the value for black should come first, and be less than that for white")
    return ends


Seed = Annotated[int, Field(ge=0, lt=2**63)]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_listed)]
Words = Annotated[tuple[str, ...], BeforeValidator(lambda value: [str(item) for item in _listed(value)])]
Precision = Annotated[Literal["32-true", "bf16-mixed", "16-mixed"], BeforeValidator(_precision)]
Limit = Annotated[Count | None, BeforeValidator(_unless_endless)]
ValueRange = Annotated[tuple[FiniteFloat, FiniteFloat], AfterValidator(_rising)] | Literal["full"]
Part = dict[str, Any]  # a `_target_` and its arguments
Normalize = Literal["dataset", "computed", "imagenet", "half", "none", "caffe"]


@dataclass(frozen=True)
class Recipe:
    epochs: Count
    pretrained: bool
    weight_decay: NonNegative
    normalize: Normalize
    mean: Numbers | None
    std: Numbers | None
    crop_fraction: Share
    crop: Any
    eval: Any
    standard: bool
    only_own_classes: bool


@dataclass(frozen=True)
class DataSettings:
    target: str
    root: Annotated[Path | str, PlainValidator(_root)]  # a URL stays text
    mirror: str | None
    batch_size: Count
    eval_batch_size: Count | None
    image_size: Size | None
    eval_size: Size | None
    start_size: Size | None
    grow: tuple[Probability, Probability]
    channels: Literal[1, 3] | None
    classes: Words | None
    val_fraction: BelowOne
    split_seed: Seed
    stride: Count
    fraction: Share
    one_batch: bool
    balance: bool
    on_error: Literal["raise", "skip"]
    threads: Annotated[int, Field(ge=1, le=1024)] | None
    cache: Literal["auto", "ram", "none"]
    cache_share: Share
    compile: bool | None
    flip: Probability
    exif: bool | None
    value_range: ValueRange | None
    background: Annotated[int, Field(ge=0, le=255)] | None
    normalize: Normalize | None
    mean: Numbers | None
    std: Numbers | None
    white: Positive
    crop_fraction: Share | None
    crop_mode: Literal["center", "squash", "border"] | None
    interpolation: Literal["nearest", "bilinear", "bicubic"] | None
    recipe: Recipe
    options: dict[str, Any]  # the keys that only this source has
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    fold: Natural = 0
    group_pattern: str | None = None
    include: Words | None = None
    exclude: Words | None = None
    multi_label: bool = False
    label_separator: Literal[False] | Annotated[str, Field(min_length=1)] | None = None

    def __post_init__(self) -> None:
        if self.folds and self.fold >= self.folds:
            raise UserError(f"data.fold is {self.fold}, but {self.folds} folds are numbered 0 to {self.folds - 1}.")
        try:
            re.compile(self.group_pattern or "")
        except re.error as error:
            raise UserError(f"data.group_pattern '{self.group_pattern}' isn't a regular expression: {error}.") from None


@dataclass(frozen=True)
class AugSettings:
    train: Any
    eval: Any
    flip: Probability
    alternate_flip: bool
    mixup: NonNegative
    cutmix: NonNegative
    erase: Probability
    views: Annotated[int, Field(ge=1, le=64)]
    dtype: Literal["float32", "float16", "bfloat16"]
    sizes_for: Count | None
    normalize: Normalize | None
    crop_fraction: Share | None
    options: dict[str, Any]  # the preset's own keys, which its ops refer to


@dataclass(frozen=True)
class ModelSettings:
    target: str
    pretrained: bool
    finetune_lr_scale: Positive
    small_stem: bool | None
    drop_path: BelowOne
    compile: bool | None
    init_from: Path | None
    freeze: bool
    unfreeze: Probability
    options: dict[str, Any]  # arguments of the network
    cuda_graph: bool | None = None
    probe: bool = False
    tail: Natural | None = None
    cached_views: Annotated[int, Field(ge=0, le=64)] | None = None
    token_drop: BelowOne | None = None

    @property
    def has_trunk(self) -> bool:
        """Whether the first stages stay frozen throughout."""
        return self.freeze and not self.unfreeze


@dataclass(frozen=True)
class MuonSettings:
    momentum: BelowOne
    steps: Annotated[int, Field(ge=1, le=100)]
    renormalize: bool
    head_lr: Positive
    bias_lr: Positive
    rest_decay: NonNegative


@dataclass(frozen=True)
class OptimSettings:
    target: str | None
    name: Literal["sgd", "adamw", "muon"]
    lr: Positive | None
    default_lr: dict[Literal["scratch", "pretrained"], Positive]
    momentum: BelowOne
    nesterov: bool
    betas: tuple[BelowOne, BelowOne]
    weight_decay: NonNegative
    decay_all: bool
    layer_decay: Share
    schedule: Literal["cosine", "step", "one_cycle", "linear", "constant"]
    warmup: BelowOne
    warmup_epochs: NonNegative | None
    milestones: tuple[Share, ...]
    gamma: Share
    loss: Literal["cross_entropy", "bce"]
    label_smoothing: BelowOne
    ema: BelowOne
    ema_every: Count
    muon: MuonSettings
    options: dict[str, Any]  # arguments of the `target`
    hold: BelowOne = 0


@dataclass(frozen=True)
class TrainerSettings:
    accelerator: Literal["auto", "cpu", "cuda", "gpu", "mps"]
    devices: Annotated[int, Field(ge=1, le=256)] | list[Natural] | Literal["auto", -1]
    num_nodes: Count
    strategy: Literal["ddp", "fsdp", "auto", "ddp_find_unused_parameters_true"]
    sync_batchnorm: bool
    precision: Precision | None
    max_epochs: Annotated[Natural | None, BeforeValidator(_unless_endless)]
    max_steps: Limit
    limit_train_batches: Count | Share | None
    accumulate_grad_batches: Count
    gradient_clip_val: NonNegative | None
    check_val_every_n_epoch: Count
    patience: Count | None
    log_every_n_steps: Count
    options: dict[str, Any]  # passed to Lightning's Trainer


@dataclass(frozen=True)
class ScoringSettings:
    tta: Literal["none", "flip", "translate"]
    precision: Precision
    enabled: bool = True


def direction_of(figure: str) -> Literal["max", "min"]:
    """Which way is better, as far as its name tells."""
    return "min" if "loss" in figure or "error" in figure else "max"


@dataclass(frozen=True)
class CheckpointSettings:
    every_n_steps: Count | None
    every_minutes: Positive | None
    monitor: str
    mode: Literal["max", "min"] | None

    @property
    def direction(self) -> Literal["max", "min"]:
        return self.mode or direction_of(self.monitor)

    @property
    def sign(self) -> int:
        """1 if a higher monitored figure is better, and -1 if a lower is."""
        return 1 if self.direction == "max" else -1


@dataclass(frozen=True)
class LoggerSettings:
    target: str | None
    name: str | None
    project: str
    entity: str | None
    group: str | None
    tags: Words
    mode: Literal["online", "offline"] | None
    upload: Annotated[tuple[Literal["images", "code", "checkpoints"], ...], BeforeValidator(_listed)]
    options: dict[str, Any]  # arguments of the `target`
    run_name: str | None = None

    @property
    def kind(self) -> str | None:
        """Which of cropmill's own loggers this is."""
        return None if self.target else self.name

    def __post_init__(self) -> None:
        if not self.target and self.name not in ("wandb", "csv", "tensorboard"):
            raise UserError(f"logger.name is {self.name!r}, but it should be wandb, csv or tensorboard.")


@dataclass(frozen=True)
class Tier:
    values: dict[str, FiniteFloat | int]  # numbers only, so that a stored run's tiers can name no code
    accelerator: Literal["cpu", "cuda", "mps"] | None = None
    most_images: Count | None = None
    most_side: Count | None = None
    if_familiar: bool = False


def section[T](cls: type[T], values: Mapping[str, Any], where: str) -> T:
    """A class with a field `options` gathers there the keys that it doesn't know."""
    known = {field.name for field in fields(cls)}  # type: ignore[arg-type]
    named = {"target" if key == "_target_" else key: value for key, value in values.items()}
    if "options" in known:
        own = known - {"options"}
        named = {key: named[key] for key in named.keys() & own} | {
            "options": {k: v for k, v in named.items() if k not in own}
        }
    return checked(cls, named, where)


@dataclass(frozen=True)
class Settings:
    seed: Seed
    pdb: bool
    tiers: list[Tier]
    module: Part
    loss: Part
    scheduler: Part
    metrics: dict[str, Part | None]
    callbacks: dict[str, Part | None]
    data: DataSettings
    aug: AugSettings
    model: ModelSettings
    optim: OptimSettings
    trainer: TrainerSettings
    test: ScoringSettings
    checkpoint: CheckpointSettings
    logger: LoggerSettings
    choices: Mapping[str, str]  # the file chosen from each config group

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Settings":
        sections: dict[str, Any] = {}
        for name, kind in get_type_hints(cls).items():
            read: Any = section if is_dataclass(kind) else checked_value
            sections[name] = read(kind, config[name], name)
        for name in "loss", "scheduler":
            if not sections[name].get("_target_"):
                refuse_unknown(sections[name], ["_target_"], f"{name}, with no `_target_`,")
        return cls(**sections)

    def __post_init__(self) -> None:
        if self.data.multi_label and self.optim.loss != "bce" and not self.loss.get("_target_"):
            raise UserError("optim.loss=cross_entropy is for one label an image. With data.multi_label, leave it out.")
        if self.trainer.max_epochs == 0 and not self.model.probe:
            raise UserError("trainer.max_epochs is 0, so nothing would be trained. Raise it, or set model.probe=true.")

    @property
    def lr(self) -> float:
        if self.model.pretrained or self.model.init_from is not None:
            return self.optim.lr or self.optim.default_lr["pretrained"] * self.model.finetune_lr_scale
        return self.optim.lr or self.optim.default_lr["scratch"]
