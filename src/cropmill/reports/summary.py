"""What a run prints before it starts, and when it has ended."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import nn

from cropmill.augment.parse import describe
from cropmill.console import facts, percent, say, table
from cropmill.data.decoding.photos import Photos
from cropmill.runs.checkpoint import ModelSpec
from cropmill.training.datamodule import ImageData
from cropmill.training.hardware import Hardware

HIGH_WAIT = 0.2
SCORED = ("all", "train", "val", "unseen", "test")
SHOWN: dict[str, tuple[str, Callable[[Any], str]]] = {
    "top1": ("top-1", percent),
    "top1_interval": ("95% interval", lambda ends: "-".join(f"{100 * end:.1f}" for end in ends)),
    "top5": ("top-5", percent),
    "mean_per_class": ("per class", percent),
    "calibration_error": ("calib. error", percent),
    "map": ("mAP", percent),
    "f1_macro": ("macro F1", percent),
    "f1_micro": ("micro F1", percent),
    "exact_match": ("exact match", percent),
    "loss": ("loss", "{:.4f}".format),
    "count": ("images", "{:,}".format),
}


def introduce(data: ImageData, spec: ModelSpec, network: nn.Module, hardware: Hardware) -> None:
    settings, (height, width) = data.settings, data.train_pipeline().size
    optim, model = settings.optim, settings.model
    counts = ", ".join(f"{len(split):,} {name}" for name, split in data.dataset.splits.items())
    start = f"from {model.init_from}" if model.init_from else "pretrained" if model.pretrained else "from scratch"
    ops = ", ".join(map(describe, data.train_pipeline().ops))
    accumulation = settings.trainer.accumulate_grad_batches
    batch = f"{settings.data.batch_size}" + (f" × {accumulation}" if accumulation > 1 else "")
    optimiser = (optim.target or optim.name).rpartition(".")[2]
    schedule = (settings.scheduler.get("_target_") or optim.schedule).rpartition(".")[2]
    cached = ", cached in memory" if "train" in data.caching.splits else ""
    length = f"{data.epochs} epoch(s), {data.total_steps:,} steps"
    steps = f"{optimiser}, lr {settings.lr:g}, {schedule}; batch {batch}; {length}"
    phases = ["a logistic probe"] * model.probe + [steps] * bool(data.total_steps)
    trained = f"; the head and {model.tail} stage(s) are trained" if model.tail and model.freeze else ""
    augmented = f"{settings.choices['aug']}{': ' if ops else ''}{ops}"
    if views := model.cached_views:
        others = f", and {views - 1} of {augmented}" if views > 1 else ""
        augmented = f"the frozen stages run once, for evaluation's view{others}"
    facts(
        {
            "data": f"{settings.choices['data']}: {counts}; {len(data.classes):,} classes; {height}×{width}{cached}",
            "aug": augmented,
            "model": f"{spec.architecture.name}, {_millions(network):.2f} M parameters, {start}{trained}",
            "optim": ", and then ".join(phases),
            "device": hardware,
        }
    )
    for line in data.dataset.remarks():
        say(line)
    if data.dataset.val is None:
        say("note: there are no validation images, so the last weights are kept, uncalibrated")


def score_rows(result: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Each split's scores, under a label that says how they were made."""
    tta, rows = result.get("tta", "none"), {}
    for split in filter(result.get, SCORED):
        is_augmented = tta != "none" and (split == "test" or "split" in result)  # training validates without it
        ema = " (EMA)" if result.get("weights") == "ema" else ""
        rows[split + ema + (f" (TTA: {tta})" if is_augmented else "")] = result[split]
    return rows


def score_table(result: Mapping[str, Any], metrics: Sequence[str] = ()) -> tuple[list[str], list[list[str]]]:
    """`metrics` are the user's own. Those that are single numbers get a column."""
    rows = score_rows(result)
    shown = SHOWN | {name: (name, "{:.4f}".format) for name in metrics}
    kept = [
        key
        for key in shown
        if all(isinstance(scores.get(key), float if key in metrics else int | float | list) for scores in rows.values())
    ]
    cells = [[label, *(shown[key][1](scores[key]) for key in kept)] for label, scores in rows.items()]
    return ["", *(shown[key][0] for key in kept)], cells


def show_scores(result: Mapping[str, Any], metrics: Sequence[str] = ()) -> None:
    say()
    table(*score_table(result, metrics))
    if result.get("thresholds") and result.get("val"):
        say("The thresholds were chosen on val, which flatters its F1 and exact match.")
    say()


def tell_of_speed(result: Mapping[str, Any], data: ImageData) -> None:
    wait = result["data_wait"]
    say(
        f"Trained for {result['train_seconds']:.1f} s at {result['images_per_second']:,.0f} "
        f"images/s, {wait:.0%} of it waiting for data."
    )
    if wait < HIGH_WAIT or result["train_seconds"] < 30:
        return
    remedies = [] if data.compiles else ["data.compile=true"]
    if data.train_split.photos.is_remote:
        remedies = ["a larger data.disk_cache_gb, if the shards don't fit in it"]
    elif isinstance(data.train_split.images, Photos):
        is_pack = data.settings.data.target.endswith(".pack")
        remedies += ["`cropmill pack` with max_side=500 quality=90" if is_pack else "`cropmill pack`"]
        remedies += [] if "train" in data.caching.splits else ["data.cache=ram, if the photos fit"]
        remedies += [f"more cores than {data.threads}", "aug.views=2, which halves the decoding"]
    say(f"To wait less, try: {'; '.join(remedies or ['a larger data.batch_size', 'a lighter preset'])}.")


def _millions(network: nn.Module) -> float:
    return sum(own.numel() for own in network.parameters()) / 1e6
