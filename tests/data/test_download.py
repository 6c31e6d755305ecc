import hashlib
import io
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest
from helpers import load, serving

from cropmill import UserError
from cropmill.data.sources import download
from cropmill.data.sources.download import Remote, fetch, fetch_folder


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
        ({"body": GOOD[:50], "length": len(GOOD)}, "cut off"),
        ({"body": GOOD[::-1]}, "wrong checksum"),
        ({"status": 404}, "answered 404"),
        ({"pause": 1.0}, "timed out"),
    ],
)
def test_a_failed_download_leaves_nothing_and_can_be_tried_again(fault, message, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "TIMEOUT", 0.3)
    with mirror(**fault) as (url, _), pytest.raises(UserError, match=message):
        fetch(REMOTE, tmp_path, url)
    assert visible(tmp_path) == []
    (tmp_path / ".set.tar.gz.part-killed").mkdir()
    monkeypatch.undo()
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
