"""The GPU tests and benchmarks, for a short visit to a machine with no network. The most informative come first.

Each is a process with a time limit, so none can stop the rest, and its output is on the disk as it comes.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TextIO

REPOSITORY = Path(__file__).resolve().parent.parent
WHEELS = REPOSITORY / "wheels"  # from `make gpu-wheels`
ON_DEVICE = re.compile(r"mark\.(gpu|card)|def test_[^:]*\bdevice[,)]")  # by a mark, or by the fixture
TESTS = "pytest -q --tb=short --disable-warnings --durations 5 --numprocesses 8"
GRACE = 15  # seconds, for a check that is out of time to report
CHECKS = {  # each with its limit, in seconds
    "devices": (f"{TESTS} -m gpu", 150),
    "card": (f"{TESTS} -m card", 180),
    "resume": ("benchmarks exactness", 120),
    "feeding": ("benchmarks feeding", 150),
    "headline": ("benchmarks headline", 300),
    "speedrun": ("benchmarks speedrun", 400),
}


def install(site: Path) -> None:
    """cropmill and the wheels that were brought along, without touching the machine's own packages."""
    brought = [*sorted(WHEELS.glob("*.whl")), *([] if find_spec("cropmill") else [REPOSITORY])]
    offline = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--ignore-requires-python"
    if brought:
        subprocess.run([sys.executable, "-m", "pip", "install", *offline, f"--target={site}", *brought], check=True)
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))


def device_tests() -> list[str]:
    """The other files aren't even imported, because they may need packages that this machine lacks."""
    files = sorted(REPOSITORY.glob("tests/**/test_*.py"))
    return [str(path) for path in files if ON_DEVICE.search(path.read_text("utf-8"))]


def check(words: list[str], seconds: float, report: TextIO) -> str:
    import psutil

    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen([sys.executable, "-um", *words], cwd=REPOSITORY, **output) as process:

        def kill() -> None:
            """Interrupted, pytest says what has failed so far, and a benchmark says where it was."""
            members = [*process.children(recursive=True), process]
            with suppress(psutil.Error, ValueError):  # Windows can't send it
                process.send_signal(signal.SIGINT)
                ended.wait(GRACE)
            for member in members:
                with suppress(psutil.Error):
                    member.kill()

        started, ended, timer = time.monotonic(), threading.Event(), threading.Timer(seconds, kill)
        timer.start()
        for line in process.stdout:
            for file in sys.stdout, report:
                print(line, end="", file=file, flush=True)
        timer.cancel()
        ended.set()
    spent = time.monotonic() - started
    return f"{'OUT OF TIME' if spent >= seconds else 'FAILED' if process.wait() else 'ran'} ({spent:.0f} s)"


def main() -> int:
    started = time.monotonic()
    parser = argparse.ArgumentParser("make gpu-check", epilog="Other options, such as --data, go to the benchmarks.")
    parser.add_argument("--checks", default=",".join(CHECKS), help="by default %(default)s")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all of them together")
    parser.add_argument("--report", type=Path, default=REPOSITORY / "outputs/gpu-check.txt")
    args, for_benchmarks = parser.parse_known_args()
    for name in set(args.checks.split(",")) - CHECKS.keys():
        parser.error(f"there is no check '{name}'")
    if not (find_spec("torch") and __import__("torch").cuda.is_available()):
        print("There is no CUDA GPU here (or no torch: run `make install`), so nothing was checked.")
        return 0
    os.environ["HF_HUB_OFFLINE"] = "1"
    outcomes = {}
    args.report.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as site, args.report.open("w", encoding="utf-8") as report:
        install(Path(site))
        for name in args.checks.split(","):
            (words, limit), left = CHECKS[name], 60 * args.minutes - (time.monotonic() - started)
            more = (
                [f"--threads={os.cpu_count()}", *for_benchmarks] if words.startswith("benchmarks") else device_tests()
            )
            outcomes[name] = check([*words.split(), *more], min(limit, left), report) if left > 10 else "NOT REACHED"
            print(f"== {name}: {outcomes[name]}\n", file=report, flush=True)
    print(*(f"{name}: {outcome}" for name, outcome in outcomes.items()), f"It is all in {args.report}.", sep="\n")
    return int(not all(outcome.startswith("ran") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
