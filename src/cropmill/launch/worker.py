"""The process that does a job. Lightning starts this same module again for each further rank."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType

import psutil

from cropmill.config.trust import findable
from cropmill.errors import UserError, about_the_disk
from cropmill.launch.cluster import is_first_rank, outside_launch
from cropmill.launch.imports import imported
from cropmill.launch.job import Job
from cropmill.launch.signals import STOPS, Stopped
from cropmill.runs.folder import RunFolder
from cropmill.system import close_all_and_fail_after, hold_signals, is_alive, keep_to_cores

GRACE = 20  # seconds


def die_with_parent() -> int:
    parent = psutil.Process(int(os.environ["CROPMILL_PARENT"]))
    os.environ["CROPMILL_PARENT"] = str(os.getpid())

    def watch() -> None:
        while is_alive(parent):
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    return parent.pid


def keep_to_own_cores() -> None:
    """Before torch starts its threads. The ranks that Lightning starts inherit this."""
    slot, slots = map(int, os.environ.pop("CROPMILL_SLOT", "0/1").split("/"))
    os.environ.setdefault("CROPMILL_JOBS_AT_ONCE", str(slots))
    keep_to_cores(slot, slots)


def quieten(folder: RunFolder) -> None:
    """Only rank 0's `print` reaches the terminal. Warnings, and what libraries write, go to log.txt."""
    log = os.open(folder.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    if is_first_rank():
        sys.stdout = open(os.dup(1), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115, PTH123
    os.dup2(log, 1)
    os.dup2(log, 2)
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(name)s: %(message)s")
    logging.getLogger("cropmill").addHandler(logging.StreamHandler(sys.stdout))


def explain(error: BaseException) -> str:
    if isinstance(error, UserError):
        return f"error: {error}"
    if line := about_the_disk(error):
        return f"error: {line}"
    if type(error).__name__ == "MisconfigurationException":
        return f"error: Lightning refuses this: {' '.join(str(error).split())}"
    if type(error).__name__ == "OutOfMemoryError":
        return "error: the GPU is out of memory. Halve data.batch_size, and double trainer.accumulate_grad_batches."
    if "Duplicate GPU detected" in str(error):
        return "error: several ranks were given the same GPU. Ask for one each, as with `srun --gpus-per-task 1`."
    if "mixed torch.Tensor and DTensor" in str(error):
        return (
            "error: under FSDP, a network's weights are whole only while it is being called. Set trainer.strategy=ddp."
        )
    if "Expected more than 1 value per channel" in str(error):
        return "error: batch norm needs at least 2 images on each device. Raise data.batch_size."
    if isinstance(error, RuntimeError) and "by peer" in str(error):
        return "error: another rank has died or can't be reached. If it was killed, it may have run out of memory."
    return "".join(traceback.format_exception(error))


def leave_message(folder: RunFolder, message: str) -> None:
    """Unless another rank has, whose failure this one follows from. That may be killed before it has written any."""
    try:
        with folder.error.open("a", encoding="utf-8", errors="backslashreplace") as file:
            if not file.tell():
                file.write(message)
    except OSError:
        print(message)


def do(job: Job, load: Callable[[str], ModuleType]) -> None:
    with findable(job.config, job.config_dir):
        try:
            load(f"cropmill.jobs.{job.command}").work(job)
        except Exception as error:
            if job.config.get("pdb") and is_first_rank() and not isinstance(error, Stopped):
                import pdb

                traceback.print_exc(file=sys.stdout)
                pdb.post_mortem(error.__traceback__)
            raise


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # until training starts there is nothing to save
    hold_signals(STOPS, False)
    parent = die_with_parent()
    keep_to_own_cores()
    job = Job.from_environment()
    quieten(job.folder)
    code, is_lightnings = 0, int(os.environ.get("LOCAL_RANK", 0)) > 0 and not outside_launch()
    try:
        do(job, imported)
    except Stopped as stop:
        code = 0 if is_lightnings else 128 + stop.number  # rank 0 speaks for the job
    except BaseException as error:
        code = 1
        with suppress(OSError):
            traceback.print_exc()
        leave_message(job.folder, explain(error))
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    if code and is_lightnings:
        # Lightning kills rank 0 when it sees another fail. Closed sockets stop it too, and let it finish its W&B run.
        close_all_and_fail_after(parent, GRACE)
    os._exit(code)  # the interpreter's own exit takes a second, and can wait for ever on a rank that has gone


if __name__ == "__main__":
    main()
