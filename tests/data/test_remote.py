"""Shards and packs in an object store: a stand-in for S3, and SeaweedFS where `weed` is on the PATH."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qs, unquote, urlparse

import pytest
import torch
from helpers import TINY, epoch, load_folder, result_of, serving, weights_of
from shard_files import noise, samples, write_shards

from benchmarks import object_store
from cropmill import UserError
from cropmill.storage import network
from cropmill.storage.places import Place
from cropmill.storage.remote import cache_in_room

TRAIN, TEST = samples(24), samples(6, 100)
needs_weed = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS isn't installed")


def stand_in(objects):
    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_GET(self):
            url = urlparse(self.path)
            key, data = unquote(url.path)[1:], objects.get(unquote(url.path)[1:])
            if "list-type" in url.query:
                prefix = f"{key}/{parse_qs(url.query).get('prefix', [''])[0]}"
                items = "".join(
                    f"<Contents><Key>{own.partition('/')[2]}</Key><Size>{len(body)}</Size><ETag>{tag}</ETag></Contents>"
                    for own, (body, tag) in sorted(objects.items())
                    if own.startswith(prefix)
                )
                return self.answer(200, f"<ListBucketResult>{items}</ListBucketResult>".encode())
            if data is None:
                return self.answer(404, b"<Error><Code>NoSuchKey</Code></Error>")
            if self.headers.get("If-Match", data[1]) != data[1]:
                return self.answer(412, b"<Error><Code>PreconditionFailed</Code></Error>")
            start, last = map(int, re.findall(r"\d+", self.headers.get("Range", f"0-{len(data[0])}")))
            return self.answer(206 if "Range" in self.headers else 200, data[0][start : last + 1], ETag=data[1])

        do_HEAD = do_GET

        def answer(self, status, body, **headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body * (self.command == "GET"))

    return Handler


@pytest.fixture(scope="module", params=["stand-in", pytest.param("seaweedfs", marks=needs_weed)])
def server(request, tmp_path_factory):
    """Its port, and a function that stores an object."""
    if request.param == "seaweedfs":
        with object_store.seaweedfs(tmp_path_factory.mktemp("weed"), "bucket") as port:
            yield port, object_store.client(port).pipe_file
        return
    objects = {}
    with serving(stand_in(objects)) as url:
        yield urlparse(url).port, lambda key, data: objects.update({key: (data, f'"{hashlib.md5(data).hexdigest()}"')})


@pytest.fixture
def store(server, tmp_path, monkeypatch):
    """An empty folder in the store, a link to it, and an empty cache."""
    (port, put), folder = server, f"bucket/{uuid.uuid4().hex}"
    link = object_store.Link(port)
    for name, value in (object_store.variables(link.port) | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)

    def upload(root):
        files = [path for path in root.rglob("*") if path.is_file()]
        for path in files:
            put(f"{folder}/{path.relative_to(root).as_posix()}", path.read_bytes())
        return sum(path.stat().st_size for path in files)

    yield SimpleNamespace(url=f"s3://{folder}", upload=upload, link=link, http=f"http://127.0.0.1:{link.port}/{folder}")
    link.close()


def make(kind, root, cli, splits, **options):
    write_shards("parquet" if kind == "parquet" else "webdataset", root.with_name("made"), splits, **options)
    if kind == "pack":
        cli("pack", "data=webdataset", f"data.root={root.with_name('made')}", f"output={root}")
    else:
        root.with_name("made").rename(root)


def passes(root, kind, *words):
    data = load_folder(root, "data.val_fraction=0.25", *words, kind=kind)
    return [epoch(own) for own in (data.train_dataloader(), data.val_dataloader(), data.test_dataloader())]


def cached_bytes(tmp_path):
    return sum(path.stat().st_size for path in tmp_path.glob("cache/cropmill/data/*/data"))


@pytest.mark.parametrize("kind", ["parquet", "webdataset", "pack"])
def test_batches_are_those_of_a_local_copy_over_a_faulty_link(kind, store, cli, tmp_path):
    make(kind, tmp_path / "set", cli, {"train": TRAIN + TRAIN[::4], "test": TEST})
    size, expected = store.upload(tmp_path / "set"), passes(tmp_path / "set", kind)
    torch.testing.assert_close(passes(store.url, kind, "data.disk_cache_gb=0"), expected, rtol=0, atol=0)
    assert cached_bytes(tmp_path) == 0
    store.link.latency, store.link.cut_every, store.link.sent = 0.005, int(0.6 * size), 0
    torch.testing.assert_close(passes(store.url, kind), expected, rtol=0, atol=0)
    assert store.link.cuts
    store.link.cut_every, store.link.sent = None, 0
    torch.testing.assert_close(passes(store.url, kind), expected, rtol=0, atol=0)
    assert store.link.sent < size / 4  # listings alone


@pytest.mark.parametrize("kind", ["parquet", "webdataset", "pack"])
def test_the_first_batch_comes_long_before_all_is_fetched(kind, store, cli, tmp_path):
    options = {"row_group_size": 1} if kind == "parquet" else {}
    make(kind, tmp_path / "set", cli, {"train": noise(150, 300)}, **options)
    size = store.upload(tmp_path / "set")
    data = load_folder(store.url, "data.disk_cache_gb=0", "data.batch_size=1", "data.image_size=1024", kind=kind)
    next(iter(data.train_dataloader()))
    assert store.link.sent < size / 2


def test_the_cache_keeps_its_limit_mends_itself_and_serves_other_processes(store, tmp_path):
    (tmp_path / "set").mkdir()
    contents = {name: os.urandom(400_000) for name in "abcd"}
    for name, data in contents.items():
        (tmp_path / "set" / name).write_bytes(data)
    store.upload(tmp_path / "set")
    script = (
        "import sys\nfrom cropmill.storage.places import Place\nfrom cropmill.storage.remote import cache_in_room\n"
        "files = [Place(sys.argv[1]).file(name) for name in 'ab']\ncache_in_room(files, 0.001)\n"
        "[file.read(at, at + 50_000) for file in files for at in range(0, file.size, 50_000)]"
    )
    store.link.latency = 0.02
    ranks = [subprocess.Popen([sys.executable, "-c", script, store.url]) for _ in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert 800_000 < store.link.sent < 1_100_000
    store.link.latency, files = 0, Place(store.url).files
    cache_in_room([files["c"], files["d"], files["b"]], 0.001)  # b is there, and a makes way for c
    assert files["b"].is_at_hand and files["c"].read(0, 400_000) == contents["c"]
    files = Place(store.url).files
    for copy in tmp_path.glob("cache/cropmill/data/*/data"):
        copy.write_bytes(bytes(400_000))
    cache_in_room(list(files.values()), 0.001)
    assert {name: file.read(0, file.size) for name, file in files.items()} == contents
    cache_in_room([files["a"]], 0.001)
    assert cached_bytes(tmp_path) == 800_000


@pytest.mark.parametrize("scheme", ["url", "http"])
def test_a_changed_object_is_never_mixed_with_the_old(scheme, store, tmp_path, request):
    if scheme == "http" and "seaweedfs" in request.node.name:
        pytest.skip("that server wants signed requests")
    url = store.url if scheme == "url" else f"{store.http}/train-{{000..001}}.tar"
    for seed in 0, 50:
        rows = [(data.ljust(3000, b"\0"), label) for data, label in samples(24, seed)]  # so the sizes stay
        write_shards("webdataset", tmp_path / str(seed), {"train": rows})
    store.upload(tmp_path / "0")
    epoch(load_folder(url, kind="webdataset").train_dataloader())
    shutil.rmtree(tmp_path / "cache/cropmill/shards")
    data = load_folder(url, kind="webdataset")
    for copy in tmp_path.glob("cache/cropmill/data/*/data"):
        copy.unlink()
    store.upload(tmp_path / "50")
    with pytest.raises(UserError, match=r"train-00.\.tar was changed or removed while it was in use"):
        epoch(data.train_dataloader())
    remote, local = (epoch(load_folder(own, kind="webdataset").train_dataloader()) for own in (url, tmp_path / "50"))
    assert torch.equal(remote[0], local[0])


def test_a_remote_run_is_the_local_one_and_scores_no_copy(store, quick, tmp_path, monkeypatch):
    write_shards("webdataset", tmp_path / "set", {"train": TRAIN + TRAIN[::2], "test": TEST + TRAIN[:2]})
    store.upload(tmp_path / "set")
    words = "data=webdataset", *TINY, "model.pretrained=false", "data.val_fraction=0.3", "trainer.max_epochs=2"
    quick("train", *words, "data.root=set", "hydra.run.dir=local")
    assert "train has copies of them" in quick("train", *words, f"data.root={store.url}", "hydra.run.dir=remote")
    torch.testing.assert_close(weights_of(tmp_path / "remote"), weights_of(tmp_path / "local"), rtol=0, atol=0)
    local, remote = result_of(tmp_path / "local"), result_of(tmp_path / "remote")
    assert (remote["val"], remote["test"]) == (local["val"], local["test"])
    quick("evaluate", "ckpt=remote", "split=val", "hydra.run.dir=again")
    assert result_of(tmp_path / "again")["val"]["count"] == local["val"]["count"] < 11
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "strangers"))
    store.link.sent = 0
    assert "haven't used here" in quick("evaluate", "ckpt=remote", status=1)
    assert store.link.sent == 0


def test_faults_of_the_store_get_one_line(store, monkeypatch):
    monkeypatch.setattr(network, "PAUSES", (0.01,) * 6)
    for kind, message in ("parquet", "has no .parquet files"), ("pack", "isn't a pack"), ("folder", "read from a URL"):
        with pytest.raises(UserError, match=message):
            load_folder(store.url, kind=kind)
    with pytest.raises(UserError, match="cannot read nothing://a: Protocol not known"):
        load_folder("nothing://a", kind="parquet")
    started = time.perf_counter()
    with pytest.raises(UserError, match="there is no connection"):
        load_folder("http://127.0.0.1:9/a.parquet", kind="parquet")
    assert time.perf_counter() - started < 10


def test_a_run_goes_on_when_its_whole_hold_out_turns_out_to_be_copies(store, quick, tmp_path):
    write_shards("webdataset", tmp_path / "set", {"train": TRAIN[::4] * 8, "test": TEST})
    store.upload(tmp_path / "set")
    words = "data=webdataset", f"data.root={store.url}", *TINY, "model.pretrained=false", "trainer.max_epochs=2"
    assert "left 5 image(s) out of val" in quick("train", *words, "optim.ema=0.5", "hydra.run.dir=r")
    assert (result_of(tmp_path / "r")["val"], result_of(tmp_path / "r")["test"]["count"]) == (None, 6)
