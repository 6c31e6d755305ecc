"""What format 1 stored, as today's code expects it. runs/recovered_split.py finds such a run's hold-out."""

from typing import Any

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
    added = dict.fromkeys(("exif", "value_range", "background", "crop_mode")) | READ_AS_THEN.get(target, {})
    return added | data | {"recipe": data["recipe"] | {"standard": standard}}


def config_from_format_1(config: Plain) -> Plain:
    return config | {"data": data_from_format_1(config["data"])}


def card_from_format_1(card: Plain) -> Plain:
    """Its `version` stays, because only the run folder can tell which images such a model has trained on."""
    pixels = {"exif": card["data"].get("exif") is not False, "value_range": "full", "background": 255}
    return card | {
        "data": card["data"] and data_from_format_1(card["data"]),
        "preprocessing": card["preprocessing"] | {"pixels": pixels},
        "finetune_lr_scale": 4 if card["architecture"]["options"].get("name") in LARGE_WEIGHTS else 1,
    }
