"""Work that is done once for all of a command's processes on a machine: its ranks, and the jobs of a sweep."""

import os
import pickle
import shutil
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
from filelock import FileLock
from hydra.core.utils import env_override
from platformdirs import user_cache_path
from xxhash import xxh3_128_hexdigest

from cropmill.errors import UserError
from cropmill.files import atomically
from cropmill.launch.cluster import outside_launch
from cropmill.system import memory_file

VARIABLE, MEMORY = "CROPMILL_SHARED", "CROPMILL_SHARED_MEMORY"


def _owner() -> psutil.Process:
    """The process that they all descend from: this one, torchrun's agent, or the step's slurmstepd."""
    if launch := outside_launch():
        with suppress(psutil.Error):
            task = psutil.Process(int(os.environ.get("SLURM_TASK_PID", 0)) if launch.by == "srun" else None)
            return task.parent() or task
    return psutil.Process()


@contextmanager
def shared_folder() -> Iterator[None]:
    """Meanwhile, new processes are told of one. Its name says whose it is, so that none is ever read again."""
    owner, root = _owner(), user_cache_path("cropmill") / "shared" / socket.gethostname()
    folder = root / f"{owner.pid}-{owner.create_time():.0f}-{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"
    memory, path = memory_file() or (nullcontext(), "")
    try:
        with memory, env_override({VARIABLE: str(folder), MEMORY: path}):
            yield
    finally:
        with suppress(OSError, ValueError):  # those of killed commands go too
            for own in root.iterdir():
                if own == folder or not psutil.pid_exists(int(own.name.partition("-")[0])):
                    shutil.rmtree(own, ignore_errors=True)


def share_nothing() -> None:
    """For a process that knows that it is the only one."""
    os.environ.pop(VARIABLE, None)


def once[T](key: object, make: Callable[[], T], is_worth_sharing: Callable[[T], bool] = lambda _: True) -> T:
    """The first to ask for `key` makes the value, and the others wait and read it. If it fails, the next tries."""
    if VARIABLE not in os.environ:
        return make()
    path = _place_of(key)
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # with no folder or no locks, each does its own work
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock")))
        if not path.exists():
            value = make()
            with suppress(UserError), atomically(path) as temporary:
                temporary.write_bytes(pickle.dumps(value, 5) if is_worth_sharing(value) else b"")
            return value
    with suppress(OSError, EOFError):
        return pickle.loads(path.read_bytes())
    return make()


def lasting_memory(key: object, fits: Callable[[], bool]) -> str | None:
    """The path of a file in memory that outlasts this job. There is one, and the first `key` that `fits` has it."""
    if VARIABLE not in os.environ or not os.environ.get(MEMORY) or outside_launch():
        return None
    claim = _place_of(MEMORY)
    if not (claim.exists() or fits()):
        return None
    return os.environ[MEMORY] if once(MEMORY, lambda: key) == key and claim.exists() else None


def _place_of(key: object) -> Path:
    return Path(os.environ[VARIABLE], xxh3_128_hexdigest(ascii(key).encode()))
