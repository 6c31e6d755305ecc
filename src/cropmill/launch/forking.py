"""Warm starts: a sweep's workers are forked from a server that has imported the libraries, and has run nothing."""

import multiprocessing
import os
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from hydra.core.utils import env_override

from cropmill.launch import worker
from cropmill.launch.signals import STOPS
from cropmill.system import CAN_FORK, hold_signals

SERVERS_ENV = {
    "PYTHONSAFEPATH": "1",  # so that the user's files shadow no library
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # looking for GPUs then doesn't start CUDA
    "JE_ARROW_MALLOC_CONF": "background_thread:false",  # OpenBLAS has the only other threads, and stops them for a fork
}
PRELOADED = "cropmill.jobs.warm_up"
servers_path: list[str] = []  # multiprocessing gives a child its parent's sys.path, which a worker shouldn't have


def start_server() -> None:
    """Returns at once, and the imports go on meanwhile. The server must outlive any signal, to tell how jobs ended."""
    if CAN_FORK:
        from multiprocessing import forkserver, resource_tracker

        forkserver.set_forkserver_preload([PRELOADED])
        resource_tracker.ensure_running()  # first, because starting it lets signals through
        hold_signals(STOPS, True)
        try:
            with env_override(SERVERS_ENV):
                forkserver.ensure_running()
        finally:
            hold_signals(STOPS, False)


class Forked:
    """As much of a Popen as the supervisor uses."""

    def __init__(self, env: dict[str, str], output: int) -> None:
        start_server()
        streams = [Connection(os.dup(number)) for number in (0, output, 2)]  # multiprocessing passes these on
        context: Any = multiprocessing.get_context("forkserver")  # which has no type on Windows
        self._process = context.Process(target=_become_worker, args=(env, streams))
        self._process.start()
        self.pid, self.sentinel = self._process.pid or 0, self._process.sentinel
        for stream in streams:
            stream.close()

    @property
    def returncode(self) -> int | None:
        return self._process.exitcode

    def poll(self) -> int | None:
        return self.returncode

    def send_signal(self, number: int) -> None:
        if self.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self) -> None:
        if self.returncode is None:
            self._process.kill()

    def wait(self) -> int:
        self._process.join()
        return self.returncode or 0


def _become_worker(env: dict[str, str], streams: list[Connection]) -> None:
    """Leaves this process as `python -m cropmill.launch.worker` would find it. Lightning starts more ranks that way."""
    os.environ.clear()
    os.environ.update(env)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.path[:], sys.argv[:], sys.modules["__main__"] = servers_path, [str(worker.__file__)], worker
    multiprocessing.set_start_method(None, force=True)
    worker.main()
