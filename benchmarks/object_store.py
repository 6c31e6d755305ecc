"""A real S3 server on loopback, and a link to it that can be slow, narrow or faulty."""

import json
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

KEY = "dummy"
PORTS = "master", "volume", "filer", "s3"


def variables(port: int) -> dict[str, str]:
    """With these, an S3 client contacts nothing else, and reads none of the user's keys."""
    nowhere = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), "/nonexistent")
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), KEY)
    endpoint = dict.fromkeys(("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"), f"http://127.0.0.1:{port}")
    return nowhere | keys | endpoint | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}


def client(port: int):
    import s3fs

    options = {"endpoint_url": f"http://127.0.0.1:{port}", "client_kwargs": {"region_name": "us-east-1"}}
    return s3fs.S3FileSystem(key=KEY, secret=KEY, skip_instance_cache=True, **options)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def seaweedfs(folder: Path, bucket: str) -> Iterator[int]:
    """Gives the S3 port. `weed` must be on the PATH; conda-forge has it as seaweedfs."""
    folder.mkdir(parents=True, exist_ok=True)
    user = {"name": KEY, "credentials": [{"accessKey": KEY, "secretKey": KEY}], "actions": ["Admin", "Read", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user]}))
    names = [f"{name}.port{kind}" for kind in ("", ".grpc") for name in PORTS]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [str(shutil.which("weed")), "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3.port.iceberg=0", "-master.volumeSizeLimitMB=1024", "-volume.max=32"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with (folder / "log.txt").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server:
        try:
            for _ in range(600):
                with suppress(OSError), socket.create_connection(("127.0.0.1", ports["s3.port"])):
                    break
                time.sleep(0.1)
            client(ports["s3.port"]).mkdir(bucket)
            yield ports["s3.port"]
        finally:
            server.kill()


class Link:
    """Passes connections on to a port on loopback. Its settings may be changed at any time."""

    def __init__(self, target: int, latency: float = 0.0, rate: float | None = None) -> None:
        self.latency, self.rate = latency, rate  # seconds for each request, and bytes a second for all together
        self.cut_every: int | None = None  # bytes, after which the connection that is sending is cut
        self.sent = self.cuts = 0
        self._target, self._free_at, self._lock = target, 0.0, threading.Lock()
        self._server = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.port = self._server.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            self._server.shutdown(socket.SHUT_RDWR)
        self._server.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, far = self._server.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                for source, sink in (near, far), (far, near):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=(source, sink, source is near), daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, is_request: bool) -> None:
        buffer = memoryview(bytearray(1 << 14 if self.rate else 1 << 20))
        with suppress(OSError), source:
            while count := source.recv_into(buffer):
                time.sleep(self.latency if is_request else self._turn(count))
                if not is_request and self._cuts():
                    sink.sendall(buffer[: count // 2])
                    break
                sink.sendall(buffer[:count])
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    def _turn(self, count: int) -> float:
        """How long these bytes must wait for the link."""
        with self._lock:
            self.sent, now = self.sent + count, time.perf_counter()
            self._free_at = max(self._free_at, now) + (count / self.rate if self.rate else 0)
            return self._free_at - now

    def _cuts(self) -> bool:
        with self._lock:
            is_due = self.cut_every is not None and self.sent // self.cut_every > self.cuts
            self.cuts += is_due
            return is_due
