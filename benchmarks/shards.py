"""Parquet, tar shards and S3, against the libraries that wrote them: datasets, webdataset and litData."""

import io
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks import object_store
from benchmarks.inputs import Inputs
from benchmarks.timing import judge, passes, race, run_python, show
from cropmill.console import say, table
from cropmill.data.pack.writing import write_pack

COUNT, PER_SHARD, BATCH = 2000, 250, 64
LATENCY = 0.03
TRANSFORM = transforms.Compose(
    [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


def run(inputs: Inputs) -> None:
    for part in local, s3, memory:
        if inputs.only in part.__name__:
            part(inputs)


def _samples(inputs: Inputs, count: int) -> Iterator[tuple[bytes, int]]:
    """Each file ends in a number of its own, or Parquet would store the repeated photos only once."""
    for number, path in enumerate(islice(cycle(inputs.originals), count)):
        yield path.read_bytes() + str(number).encode(), number % 10


def _written(inputs: Inputs, name: str, write: Callable[[Path], None]) -> Path:
    if not (root := inputs.scratch / name).exists():
        root.mkdir()
        write(root)
    return root


def _parquet(inputs: Inputs, count: int = COUNT, per_shard: int = 2 * PER_SHARD, older: int | None = None) -> Path:
    """As datasets writes it or, with `older` rows to a group, as it used to: with Snappy and a dictionary."""
    import datasets
    import pyarrow as pa
    import pyarrow.parquet as pq

    datasets.disable_progress_bars()
    datasets.config.HF_HUB_OFFLINE, datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = True, False
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(num_classes=10)})

    def write(root: Path) -> None:
        samples, shards = _samples(inputs, count), count // per_shard
        for number in range(shards):
            rows = [{"image": {"bytes": data, "path": None}, "label": own} for data, own in islice(samples, per_shard)]
            path = root / f"train-{number:05}-of-{shards:05}.parquet"
            if older:  # in parts, because an Arrow array holds at most 2 GB
                parts = (
                    pa.Table.from_pylist(rows[at : at + 1000], features.arrow_schema)
                    for at in range(0, len(rows), 1000)
                )
                pq.write_table(pa.concat_tables(parts), path, row_group_size=older)
            else:
                datasets.Dataset.from_list(rows, features).to_parquet(path)

    return _written(inputs, f"parquet-{count}-{per_shard}-{older}", write)


def _tars(inputs: Inputs, count: int = COUNT) -> Path:
    import webdataset

    def write(root: Path) -> None:
        with webdataset.ShardWriter(f"{root}/train-%06d.tar", maxcount=PER_SHARD, verbose=0) as shards:
            for number, (data, label) in enumerate(_samples(inputs, count)):
                shards.write({"__key__": f"{number:08}", "jpg": data, "cls": label})

    return _written(inputs, f"tars-{count}", write)


def _chunks(inputs: Inputs) -> Path:
    from litdata.streaming.cache import Cache

    def write(root: Path) -> None:
        writer = Cache(str(root), chunk_size=PER_SHARD)
        for number, (data, label) in enumerate(_samples(inputs, COUNT)):
            writer[number] = {"image": data, "label": label}
        writer.done()
        writer.merge()

    return _written(inputs, "chunks", write)


def _decoded(data: bytes) -> torch.Tensor:
    return TRANSFORM(Image.open(io.BytesIO(data)).convert("RGB"))


def _ours(inputs: Inputs, kind: str, root: object):
    """`standard` spares the search for copies, which no peer makes, and which would leave out the repeated photos."""
    words = f"data={kind}", f"data.root={root}", f"data.batch_size={BATCH}", "data.recipe.standard=true"
    return passes(inputs.load(*words, "aug=resized_crop").train_dataloader())


def _datasets(inputs: Inputs, root: Path, streaming: bool):
    import datasets

    def transform(rows: dict) -> dict:
        return {"image": [TRANSFORM(image.convert("RGB")) for image in rows["image"]], "label": rows["label"]}

    files, cache = f"{root}/*.parquet", str(inputs.scratch / "arrow")
    dataset = datasets.load_dataset("parquet", data_files=files, split="train", cache_dir=cache, streaming=streaming)
    if streaming:
        dataset = dataset.shuffle(seed=0).map(transform, batched=True, batch_size=BATCH)
    else:
        dataset = dataset.with_transform(transform)
    loader = DataLoader(dataset, BATCH, not streaming, num_workers=inputs.threads, persistent_workers=True)
    return passes(loader, lambda batch: batch["image"])


def _webdataset(inputs: Inputs, urls: list[str]):
    import webdataset

    samples = webdataset.WebDataset(urls, shardshuffle=len(urls)).shuffle(1000).decode("pil").to_tuple("jpg", "cls")
    batches = samples.map_tuple(TRANSFORM, int).batched(BATCH)
    return passes(DataLoader(batches, None, num_workers=inputs.threads, persistent_workers=True))


def _litdata(inputs: Inputs, url: str):
    import litdata

    litdata.streaming.downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no public switch

    class Photos(litdata.StreamingDataset):
        def __getitem__(self, index):
            sample = super().__getitem__(index)
            return _decoded(sample["image"]), sample["label"]

    dataset = Photos(url, cache_dir=tempfile.mkdtemp(dir=inputs.scratch), shuffle=True)
    return passes(litdata.StreamingDataLoader(dataset, batch_size=BATCH, num_workers=inputs.threads))


def local(inputs: Inputs) -> None:
    parquet, snappy, tars = _parquet(inputs), _parquet(inputs, older=100), _tars(inputs)
    contenders = {
        "data=parquet": _ours(inputs, "parquet", parquet),
        "data=parquet, Snappy": _ours(inputs, "parquet", snappy),
        "datasets": _datasets(inputs, parquet, streaming=False),
        "datasets, streaming": _datasets(inputs, parquet, streaming=True),
        "data=webdataset": _ours(inputs, "webdataset", tars),
        "webdataset": _webdataset(inputs, sorted(map(str, tars.iterdir()))),
        "plain files": passes(inputs.load_photos("data.recipe.standard=true").train_dataloader()),
    }
    targets = [(ours, "datasets", 2.2) for ours in ("data=parquet", "data=parquet, Snappy")]
    show("Shards, resized_crop to 224 px", race(contenders, 5), [*targets, ("data=webdataset", "webdataset", 2.2)])


def _relay(target: int, ports: multiprocessing.Queue) -> None:
    ports.put(object_store.Link(target, LATENCY).port)
    time.sleep(1e6)


@contextmanager
def _distant_store(inputs: Inputs, folders: dict[str, Path]) -> Iterator[int]:
    """The link is a process of its own, so that it shares no contender's GIL."""
    context = multiprocessing.get_context("fork")
    with object_store.seaweedfs(inputs.scratch / "store", "bucket") as port:
        link = context.Process(target=_relay, args=(port, ports := context.Queue()), daemon=True)
        link.start()
        for name, folder in folders.items():
            for path in folder.iterdir():
                object_store.client(port).pipe_file(f"bucket/{name}/{path.name}", path.read_bytes())
        try:
            os.environ.update(object_store.variables(near := ports.get()))
            yield near
        finally:
            link.kill()


def s3(inputs: Inputs) -> None:
    """A first epoch is timed from opening the dataset, with an empty cache."""
    if not shutil.which("weed"):
        return say("\nS3: not measured, because SeaweedFS's `weed` isn't on the PATH.")

    def pack(root: Path) -> None:
        data = inputs.load("data=webdataset", f"data.root={_tars(inputs)}", "data.recipe.standard=true")
        settings = inputs.packed_settings | {"recipe": inputs.packed_settings["recipe"] | {"standard": True}}
        write_pack(data.dataset, root, settings, None, None, inputs.threads)

    folders = {"parquet": _parquet(inputs), "webdataset": _tars(inputs), "pack": _written(inputs, "pack", pack)}
    with _distant_store(inputs, folders | {"chunks": _chunks(inputs)}) as port:
        store = object_store.client(port)
        signed = [store.url(path) for path in sorted(store.ls("bucket/webdataset"))]  # which webdataset gives to curl
        openers = {f"data={kind}": lambda kind=kind: _ours(inputs, kind, f"s3://bucket/{kind}") for kind in folders}
        openers["webdataset"] = lambda: _webdataset(inputs, signed)
        openers["litData"] = lambda: _litdata(inputs, "s3://bucket/chunks")
        on_disk = {f"data={kind}": _ours(inputs, kind, root) for kind, root in folders.items()}
        laps = [{name: _epochs(inputs, own, on_disk.get(name)) for name, own in openers.items()} for _ in range(4)][1:]
    rates = {name: [median(own) for own in zip(*(lap[name] for lap in laps), strict=True)] for name in openers}
    say(f"\nFrom S3 with {1000 * LATENCY:.0f} ms of latency, images/s")
    table(
        ["", "first epoch", "second", "from the disk"],
        [(n, *(f"{r:,.0f}" * (r > 0) for r in own)) for n, own in rates.items()],
    )
    best = max(("webdataset", "litData"), key=lambda peer: rates[peer][0])
    for name in on_disk:
        judge(f"{name} / {best}, first epoch", rates[name][0] / rates[best][0], 2)
        judge(f"{name}, second epoch / from the disk", median(lap[name][1] / lap[name][2] for lap in laps), 0.95)


def _epochs(inputs: Inputs, opened: Callable, on_disk: Callable | None) -> list[float]:
    os.environ["XDG_CACHE_HOME"] = cache = tempfile.mkdtemp(dir=inputs.scratch)
    started, rates = time.perf_counter(), []
    epoch = opened()
    for own in epoch, epoch, on_disk:
        rates.append(own() / (time.perf_counter() - started) if own else 0)
        started = time.perf_counter()
    shutil.rmtree(cache)
    return rates


ONE_EPOCH = """
import sys, cropmill
for _ in cropmill.load_data(*sys.argv[1:], "model.pretrained=false", "data.compile=false").train_dataloader(): pass
"""


def memory(inputs: Inputs) -> None:
    """Of a whole process that opens the dataset, looks for copies and reads one epoch."""
    kinds = {
        "Parquet": ("parquet", lambda count: _parquet(inputs, count)),
        "Parquet, Snappy, one row group": ("parquet", lambda count: _parquet(inputs, count, count, count)),
        "tar": ("webdataset", lambda count: _tars(inputs, count)),
    }
    rows = []
    for name, (kind, make) in kinds.items():
        rows.append([name])
        for count in COUNT, 10 * COUNT:
            words = f"data={kind}", f"data.root={(root := make(count))}", f"data.threads={inputs.threads}"
            seconds, megabytes = run_python(["-c", ONE_EPOCH, *words, "data.val_fraction=0", "data.cache=none"])
            rows[-1] += [f"{megabytes:,.0f}", f"{seconds:.1f}"]
            shutil.rmtree(root)
    say("\nPeak memory and time, as the shards grow")
    table(["", f"MB for {COUNT:,}", "seconds", f"MB for {10 * COUNT:,}", "seconds"], rows)
