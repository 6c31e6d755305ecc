"""Starts each job as a process of its own, passes signals on to it, and says how it ended."""

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from multiprocessing.connection import wait
from typing import Any

import psutil
from filelock import FileLock, Timeout

from cropmill.console import complain
from cropmill.errors import UserError
from cropmill.files import writing
from cropmill.launch.cluster import is_first_rank
from cropmill.launch.forking import Forked
from cropmill.launch.job import Job
from cropmill.launch.sharing import shared_folder
from cropmill.launch.signals import STOPS, on_stop
from cropmill.launch.slots import Slots
from cropmill.runs.folder import RunFolder
from cropmill.system import CAN_FORK, KILL, send_signal, signal_behind

POLL = 0.05  # seconds


def lock_of(folder: RunFolder) -> FileLock:
    """Held, so that no other job uses the folder."""
    lock = FileLock(folder.path / ".lock", timeout=2)
    with writing(folder.path), suppress(NotImplementedError):  # some cluster file systems have no locks
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"{folder.shown} is in use by a job that is still running. Stop that first.") from None
    return lock


def starts_warm(job: Job) -> bool:
    """Libraries read variables as they are imported, so a job that sets some must import them for itself."""
    return CAN_FORK and bool(job.sweep) and not (job.env or job.is_submitted)


class Worker:
    def __init__(self, job: Job, slot: int, slots: Slots) -> None:
        self.job, self.slot = job, slot
        self.pruned = False
        self._family: set[psutil.Process] = set()
        self._looked = time.monotonic()
        self._pulse: dict[str, Any] = {}
        self._lock = lock_of(job.folder) if is_first_rank() else None
        with writing(job.folder.path):
            job.folder.path.mkdir(parents=True, exist_ok=True)
            if is_first_rank():
                job.folder.error.unlink(missing_ok=True)
            job.hooks.start()
        env = os.environ | job.to_environment() | slots.environment(slot) | job.env
        env |= {"CROPMILL_PARENT": str(os.getpid()), "PYTHONSAFEPATH": "1"}
        self.process: subprocess.Popen[bytes] | Forked
        with job.folder.log.open("a") if slots.count > 1 else nullcontext() as output:
            if starts_warm(job):
                self.process = Forked(env, output.fileno() if output else 1)
            else:
                self.process = subprocess.Popen(
                    [sys.executable, "-m", "cropmill.launch.worker"], env=env, stdout=output
                )

    @property
    def pulse(self) -> dict[str, Any]:
        """What a job that runs beside others last said of itself."""
        with suppress(OSError, ValueError):
            self._pulse = json.loads(self.job.folder.pulse.read_bytes())
        return self._pulse

    def prune(self) -> None:
        self.pruned = True
        with writing(self.job.folder.path):
            self.job.folder.pruning.touch()
        send_signal(self.process, signal.SIGTERM)

    def has_ended(self) -> bool:
        if time.monotonic() - self._looked > 1:
            self._looked = time.monotonic()
            with suppress(psutil.Error):
                self._family.update(psutil.Process(self.process.pid).children(recursive=True))
        return self.process.poll() is not None

    def close(self) -> None:
        """Leave no process behind, and record an end that the worker couldn't."""
        self.process.kill()
        code = self.process.wait()
        for member in self._family:
            with suppress(psutil.Error):
                member.kill()
        if code and is_first_rank():
            self._record_end(code)
        for note in self.job.folder.pulse, self.job.folder.pruning:
            with suppress(OSError):
                note.unlink()
        if self._lock:
            self._lock.release()
        self.job.hooks.end(
            UserError(f"the job in {self.job.folder.shown} didn't finish.") if code else self.job.best_value
        )

    def _record_end(self, code: int) -> None:
        folder = self.job.folder
        number = signal_behind(code)
        if folder.error.exists() and folder.error.stat().st_size:
            status, message = "failed", folder.error.read_text("utf-8").strip()
        elif self.pruned or number in STOPS:
            status, message = "pruned" if self.pruned else "interrupted", ""
        else:
            how = "was killed, perhaps for lack of memory" if number == KILL else f"ended with status {code}"
            status, message = "failed", f"error: the job {how}. See {folder.shown}/log.txt."
        if message:
            complain(message)
        with suppress(UserError):  # a full disk has been reported already
            if folder.status == "finished":  # and this attempt to extend it never began
                return
            folder.set_status(
                status, **({"error": message.splitlines()[-1].removeprefix("error: ")} if message else {})
            )


def supervise(
    jobs: Iterable[Job],
    slots: Slots | None = None,
    watch: Callable[[Worker], None] = lambda worker: None,
    ended: Callable[[Worker], None] = lambda worker: None,
) -> int:
    """Run the jobs, one in each slot. Returns the signal that cut this short, or 0. A second Ctrl-C kills."""
    waiting, running, received, slots = iter(jobs), list[Worker](), list[int](), slots or Slots()

    def pass_on(number: int) -> None:
        received.append(number)
        for worker in running:
            send_signal(worker.process, KILL if received.count(signal.SIGINT) > 1 else number)

    with on_stop(pass_on) as displaced, shared_folder():
        try:
            while True:
                while len(running) < slots.open and not received and (job := next(waiting, None)):
                    slot = min(set(range(slots.count)) - {worker.slot for worker in running})
                    running.append(Worker(job, slot, slots))
                    for number in received:  # those that came while it was starting
                        send_signal(running[-1].process, number)
                if not running:
                    break
                sentinels = [own.process.sentinel for own in running if isinstance(own.process, Forked)]
                wait(sentinels, POLL) if sentinels else time.sleep(POLL)
                for worker in list(running):
                    slots.learn(worker.pulse)
                    if worker.has_ended():
                        running.remove(worker)
                        worker.close()
                        ended(worker)
                    else:
                        watch(worker)
        finally:
            for worker in running:
                worker.close()
    for number in dict.fromkeys(received):
        if callable(displaced[number]) and number != signal.SIGINT:
            displaced[number](number, None)  # submitit's handler, which requeues the job now that it is saved
    return received[0] if received else 0
