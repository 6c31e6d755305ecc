"""What format 1 stored, as today's code expects it. jobs/recovered_split.py finds such a run's hold-out."""

from importlib.resources import files
from typing import Any

import yaml

Plain = dict[str, Any]
SOURCES = "cropmill.data.sources."
# A folder or table is read as it was then, with no search for split folders, label files or a column of splits.
READ_AS_THEN: dict[str, Plain] = {
    f"{SOURCES}folder.folder": {"split_folders": False, "label_file": False},
    f"{SOURCES}csv.csv": {"split_column": False},
}
LARGE_WEIGHTS = ("resnet18.a1_in1k", "resnet50.a1_in1k")


def data_from_format_1(data: Plain) -> Plain:
    target = str(data["_target_"])
    standard = target.startswith(SOURCES) and target not in (*READ_AS_THEN, f"{SOURCES}pack.pack")
    added = (
        dict.fromkeys(("exif", "value_range", "background", "crop_mode"))
        | {"one_batch": False}
        | READ_AS_THEN.get(target, {})
    )
    return added | data | {"recipe": data["recipe"] | {"standard": standard}}


def config_from_format_1(config: Plain) -> Plain:
    """The parts that could not be chosen then are the default ones."""
    base = yaml.safe_load((files("cropmill.conf") / "base.yaml").read_text("utf-8"))
    parts = {name: base[name] for name in ("pdb", "module", "loss", "scheduler", "metrics", "callbacks")}
    sections = {name: {"_target_": None} | config[name] for name in ("optim", "logger")}
    monitor = {"checkpoint": {"monitor": "val/top1", "mode": None} | config["checkpoint"]}
    sections["model"] = {"cuda_graph": None} | config["model"]
    return parts | config | sections | monitor | {"data": data_from_format_1(config["data"])}


def state_from_format_1(state: Plain) -> Plain:
    """The divergence guard now keeps its own counts, and starts them again."""
    kept = {key: value for key, value in state.items() if key not in ("nan_batches", "nan_since")}
    return kept | {"best_value": state["best"] and state["best"]["top1"]}


def spec_from_format_1(spec: Plain) -> Plain:
    """Its `version` stays, because only the run folder can tell which images such a model has trained on."""
    pixels = {"exif": spec["data"].get("exif") is not False, "value_range": "full", "background": 255}
    return spec | {
        "data": spec["data"] and data_from_format_1(spec["data"]),
        "preprocessing": spec["preprocessing"] | {"pixels": pixels},
        "finetune_lr_scale": 4 if spec["architecture"]["options"].get("name") in LARGE_WEIGHTS else 1,
    }
