"""Parquet files and tar shards, laid out as datasets and webdataset write them."""

import io
import json
import tarfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from helpers import COLOURS, picture

CLASSES = ["red", "blue", "green"]  # not in the alphabet's order


def samples(count, seed=0, side=40):
    """Each one's JPEG and class number."""
    found = []
    for number in range(count):
        label, file = number * 3 // count, io.BytesIO()
        picture(side + number % 7, side, seed + number, COLOURS[CLASSES[label]]).save(file, "JPEG", quality=95)
        found.append((file.getvalue(), label))
    return found


def noise(count, side, seed=0):
    """Large files, quickly."""
    import simplejpeg

    rng = np.random.default_rng(seed)
    return [(simplejpeg.encode_jpeg(rng.integers(0, 256, (side, side, 3), np.uint8), 98), n % 3) for n in range(count)]


def write_parquet(path, rows, features=None, columns=None, **options):
    images = [{"bytes": data, "path": f"{number}.jpg"} for number, (data, _) in enumerate(rows)]
    features = {"label": {"names": CLASSES, "_type": "ClassLabel"}} if features is None else features
    table = pa.table(
        {"image": pa.array(images, pa.struct([("bytes", pa.binary()), ("path", pa.string())]))}
        | (columns or {"label": [label for _, label in rows]}),
        metadata={"huggingface": json.dumps({"info": {"features": features | {"image": {"_type": "Image"}}}})},
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **{"row_group_size": 5} | options)


def write_members(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as tar:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


def write_tar(path, rows):
    pairs = (((f"{n:04}.cls", str(label).encode()), (f"{n:04}.jpg", data)) for n, (data, label) in enumerate(rows))
    write_members(path, [member for pair in pairs for member in pair])


def write_shards(kind, root, splits, each=2, **options):
    for split, rows in splits.items():
        for number in range(each):
            own = rows[number * len(rows) // each : (number + 1) * len(rows) // each]
            if kind == "parquet":
                write_parquet(root / f"data/{split}-{number:05}-of-{each:05}.parquet", own, **options)
            else:
                write_tar(root / f"{split}-{number:03}.tar", own)
    if kind != "parquet":
        (root / "classnames.txt").write_text("\n".join(CLASSES))
