"""All that differs between operating systems. `mypy --platform win32` holds the rest of the code to that."""

import ctypes
import math
import os
import platform
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
MFD_CLOEXEC = 1  # from Linux's memfd.h
CAN_FORK = sys.platform == "linux"  # macOS's own libraries don't survive it
KILL = 9  # SIGKILL, which Windows doesn't name
WINDOWS_CTRL_C = 0xC000013A  # an exit status


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, in version 1 or 2. Any may set a limit."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(name.lstrip("/"))
                yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def _words(group: Path, *names: str) -> list[str]:
    return [word for name in names if (group / name).exists() for word in (group / name).read_text().split()]


def usable_cores() -> int:
    """The cores that this process may run on, or its container's quota if that is less."""
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    for group in _cgroups("cpu"):
        with suppress(OSError, ValueError):
            quota, period = map(int, _words(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
            cores = min(cores, math.ceil(quota / period)) if quota > 0 else cores
    return cores


def jobs_at_once() -> int:
    """Of the sweep that this process belongs to."""
    return int(os.environ.get("CROPMILL_JOBS_AT_ONCE", 1))


def free_memory() -> int:
    """What the machine has available, or what is left of this container's or job's limit if that is less."""
    free = int(psutil.virtual_memory().available)
    for group in _cgroups("memory"):
        with suppress(OSError, ValueError):
            (limit,), usage = (
                map(int, _words(group, "memory.max", "memory.limit_in_bytes")),
                _words(group, "memory.stat"),
            )
            amounts = dict(zip(usage[::2], map(int, usage[1::2]), strict=True))
            held = (
                ("total_rss", "total_shmem") if "total_rss" in amounts else ("anon", "shmem")
            )  # cached files give way
            free = min(free, limit - (sum(amounts.get(name, 0) for name in held) or psutil.Process().memory_info().rss))
    return max(free, 0) // jobs_at_once()  # each gets a part


def keep_to_cores(part: int, parts: int) -> None:
    """Bind this process, and those that it starts, to one part of its cores. Only Linux does."""
    if sys.platform == "linux":
        cores = sorted(os.sched_getaffinity(0))
        first = part * len(cores) // parts
        os.sched_setaffinity(0, cores[first : max((part + 1) * len(cores) // parts, first + 1)])


def keep_freed_memory() -> None:
    """glibc hands a step's activations back to the system, and the next step pays a page fault for every 4 kB."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def memory_file() -> tuple[BinaryIO, str] | None:
    """A file in memory that goes when its last user does, and a path by which other processes can open it meanwhile."""
    if sys.platform == "linux":
        descriptor = ctypes.CDLL(None).memfd_create(b"cropmill-cache", MFD_CLOEXEC)  # `os` lacks it in some builds
        file = open(descriptor, "r+b")  # noqa: PTH123, SIM115
        return file, f"/proc/{os.getpid()}/fd/{file.fileno()}"
    return None


def memory_barrier() -> None:
    """Other processes see what was written before this ahead of what is written after, which ARM doesn't promise.

    Python has no fence, but a release followed by an acquire is one.
    """
    lock = threading.Lock()
    with lock:
        pass
    lock.acquire()


def is_alive(process: psutil.Process) -> bool:
    """Not whether it is still this one's parent: in a Windows venv, a redirector stands between."""
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def send_signal(process: Any, number: int) -> None:
    """Windows has no signals to send. Ctrl-C reaches each process of a console by itself, and all else ends it."""
    if sys.platform != "win32":
        process.send_signal(number)
    elif number != signal.SIGINT:
        process.kill()


def hold_signals(numbers: Iterable[int], is_held: bool) -> None:
    """A held signal waits until it is let through. New processes inherit the hold."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_BLOCK if is_held else signal.SIG_UNBLOCK, numbers)


def signal_behind(status: int) -> int:
    """The signal that an exit status would tell of."""
    return signal.SIGINT if status == WINDOWS_CTRL_C else -status if status < 0 else status - 128


def close_all_and_fail_after(parent: int, seconds: int) -> None:
    """Let go of every file and socket, and exit with 1 once `parent` has gone. Windows can't, and this returns."""
    if sys.platform != "win32":
        wait = f"for _ in range({10 * seconds}): time.sleep(0.1 * (os.getppid() == {parent}))"
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.execv(sys.executable, [sys.executable, "-Sc", f"import os, time\n{wait}\nraise SystemExit(1)"])
