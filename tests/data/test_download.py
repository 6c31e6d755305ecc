import hashlib
import io
import json
import random
import re
import shutil
import ssl
import subprocess
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
from helpers import load, serving
from shard_files import CLASSES, noise, write_shards

from cropmill import UserError
from cropmill.models.from_timm import timm_model
from cropmill.storage import download, network
from cropmill.storage.download import Remote, fetch, fetch_folder


def archive(*members):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name, attributes in members:
            member = tarfile.TarInfo(name)
            for key, value in attributes.items():
                setattr(member, key, value)
            tar.addfile(member, io.BytesIO(bytes(member.size)))
    return data.getvalue()


GOOD = archive(("set/a", {"size": 5000}), ("set/b", {"size": 3}))
REMOTE = Remote("http://127.0.0.1:9/set.tar.gz", f"md5:{hashlib.md5(GOOD).hexdigest()}")


@contextmanager
def mirror(body=GOOD, length=None, status=200, pause=0.0):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(length or len(body)))
            self.end_headers()
            time.sleep(pause)
            self.wfile.write(body)

    with serving(Handler) as url:
        yield f"{url}/files/", requests


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(network, "PAUSES", (0.001,) * 6)


def ranged(files, requests, cut):
    """`cut(start)` says how many bytes a response gets to send, or None for all."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = files.get(self.path.partition("?")[0])
            start = int(re.sub(r"\D", "", self.headers.get("Range", "0")))
            self.send_response(404 if body is None else 206 if start else 200)
            self.send_header("Content-Length", str(len(body or b"") - start))
            self.send_header("X-Repo-Commit", "c" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(body or b"").hexdigest()}"')
            self.end_headers()
            if self.command == "GET" and body:
                requests.append((self.path, start))
                self.wfile.write(body[start:][: None if "/api/" in self.path else cut(start)])

        do_HEAD = do_GET

    return Handler


LARGE = random.Random(0).randbytes(2_000_000)
LARGE_REMOTE = Remote("http://127.0.0.1:9/large", f"sha256:{hashlib.sha256(LARGE).hexdigest()}")


def test_a_download_goes_on_from_each_cut(tmp_path):
    with serving(ranged({"/large": LARGE}, requests := [], lambda _: 140_000)) as url:
        assert fetch(LARGE_REMOTE, tmp_path, url).read_bytes() == LARGE
    assert len(requests) == 16  # more than the tries that a download gets without progress


@pytest.mark.parametrize("is_spoilt", [False, True])
def test_the_next_run_goes_on_too(is_spoilt, tmp_path):
    stuck = ranged({"/large": LARGE[::-1] if is_spoilt else LARGE}, [], lambda start: max(1_900_000 - start, 0))
    with serving(stuck) as url, pytest.raises(UserError, match=r"cut off\. The first 1\.8 MB are kept"):
        fetch(LARGE_REMOTE, tmp_path, url)
    with serving(ranged({"/large": LARGE}, requests := [], lambda _: None)) as url:
        assert fetch(LARGE_REMOTE, tmp_path, url).read_bytes() == LARGE
    assert [start for _, start in requests] == [1_835_008, 0][: 1 + is_spoilt]
    assert visible(tmp_path) == ["large"]


def test_a_server_without_ranges_starts_again(tmp_path):
    (tmp_path / ".set.tar.gz.partial").write_bytes(GOOD[:50])
    with mirror() as (url, requests):
        assert fetch(REMOTE, tmp_path, url).read_bytes() == GOOD
    assert len(requests) == 1


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_mirror_may_be_a_folder(scheme, tmp_path):
    with pytest.raises(UserError, match=rf"data\.mirror has no {tmp_path}/set\.tar\.gz"):
        fetch(REMOTE, tmp_path / "root", f"{scheme}{tmp_path}")
    (tmp_path / "set.tar.gz").write_bytes(GOOD)
    assert fetch(REMOTE, tmp_path / "root", f"{scheme}{tmp_path}").read_bytes() == GOOD


@pytest.mark.skipif(not shutil.which("openssl"), reason="it makes the certificate")
def test_a_bad_certificate_is_called_that(tmp_path):
    key = str(tmp_path / "key.pem")
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1"
    subprocess.run([*words.split(), "-keyout", key, "-out", f"{key}.crt"], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{key}.crt", key)

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with suppress(OSError):
                context.wrap_socket(self.request.dup(), server_side=True)

    with serving(Handler) as url, pytest.raises(UserError, match="certificate isn't trusted"):
        fetch(REMOTE, tmp_path, url.replace("http", "https"))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A dataset's files as the hub serves them, and an empty cache."""
    from huggingface_hub import constants, file_download

    assert constants.HUGGINGFACE_CO_URL_TEMPLATE.startswith(constants.ENDPOINT) and "127.0.0.1" in constants.ENDPOINT
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(file_download, "time", SimpleNamespace(**vars(time) | {"sleep": lambda _: None}))
    write_shards("parquet", tmp_path / "set", {"train": noise(12, 200), "test": noise(6, 200, 1), "extra": noise(2, 9)})
    paths = {path.relative_to(tmp_path / "set").as_posix(): path for path in tmp_path.rglob("*.parquet")}
    about = {"id": "lab/set", "sha": "c" * 40, "siblings": [{"rfilename": name} for name in (*paths, "README.md")]}
    files = {f"/datasets/lab/set/resolve/{'c' * 40}/{name}": path.read_bytes() for name, path in paths.items()}
    return files | {"/api/datasets/lab/set": json.dumps(about).encode()}


def from_hub(url, name="lab/set"):
    return load("data=hf", f"data.name={name}", f"data.mirror={url}", "data.val_fraction=0").dataset


def test_a_repository_is_fetched_through_cuts_and_then_needs_no_network(hub):
    with serving(ranged(hub, requests := [], lambda _: 200_000)) as url:
        dataset = from_hub(url)
        with pytest.raises(UserError, match=r"cannot fetch the dataset lab/other: .*data\.name"):
            from_hub(url, "lab/other")
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (12, 6, CLASSES)
    assert any(start for _, start in requests) and not any("extra" in path for path, _ in requests)
    assert from_hub(url).provenance.fingerprint == dataset.provenance.fingerprint


def test_a_hub_download_that_keeps_being_cut_gets_one_line(hub):
    with serving(ranged(hub, [], lambda _: 10)) as url, pytest.raises(UserError, match=r"train-00000.*it was cut off"):
        from_hub(url)


def test_so_does_one_of_weights(hub, monkeypatch):
    from huggingface_hub import constants

    weights = {"/timm/test_resnet.r160_in1k/resolve/main/model.safetensors": LARGE}
    with serving(ranged(weights, [], lambda _: 10)) as url:
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}")
        with pytest.raises(UserError, match=r"cannot fetch the weights timm/test_resnet.*it was cut off"):
            timm_model("test_resnet", 2, 3, (32, 32), True, False, 0)


def visible(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.name.endswith(".lock"))


def test_jobs_at_once_download_and_unpack_once(tmp_path):
    with mirror(pause=0.3) as (url, requests), ThreadPoolExecutor(3) as pool:
        sizes = list(pool.map(lambda _: (fetch_folder(REMOTE, tmp_path, "set", url) / "a").stat().st_size, range(3)))
    assert sizes == [5000] * 3
    assert requests == ["/files/set.tar.gz"]
    assert visible(tmp_path) == ["set", "set.tar.gz", "set/a", "set/b"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"body": GOOD[::-1]}, "wrong checksum"),
        ({"status": 404}, "answered 404"),
        ({"pause": 1.0}, "timed out"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_tried_again(fault, message, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.1)
    with mirror(**fault) as (url, _), pytest.raises(UserError, match=message):
        fetch(REMOTE, tmp_path, url)
    assert visible(tmp_path) == []
    (tmp_path / ".set.tar.gz.part-killed").mkdir()
    monkeypatch.setattr(download, "TIMEOUT", 30)
    with mirror() as (url, _):
        assert fetch(REMOTE, tmp_path, url).read_bytes() == GOOD
    assert visible(tmp_path) == ["set.tar.gz"]


def test_with_no_network_the_error_says_which_file_to_put_where(tmp_path):
    with pytest.raises(
        UserError, match=rf"no connection.*put cifar-10-python\.tar\.gz, from https://\S+, in {tmp_path}"
    ):
        load("data=cifar10", f"data.root={tmp_path}")


@pytest.mark.parametrize(
    "contents",
    [
        archive(("set/a", {}), ("../escaped", {})),
        archive(("set/link", {"type": tarfile.SYMTYPE, "linkname": "../../.."}), ("set/link/escaped", {})),
        GOOD[:60],
        b"not an archive",
    ],
    ids=["parent", "link", "cut", "text"],
)
def test_a_bad_archive_writes_nothing(contents, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/set.tar.gz").write_bytes(contents)
    with pytest.raises(UserError, match=r"set\.tar\.gz"):
        fetch_folder(REMOTE, tmp_path / "root", "set", None)
    assert visible(tmp_path) == ["root", "root/set.tar.gz"]


def test_a_bomb_is_refused_from_its_header(tmp_path):
    member = tarfile.TarInfo("set/huge")
    member.size = 10**12
    (tmp_path / "set.tar.gz").write_bytes(member.tobuf())
    with pytest.raises(UserError, match="would unpack to 1,000,000 MB"):
        fetch_folder(REMOTE, tmp_path, "set", None)
