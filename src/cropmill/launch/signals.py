"""The signals that ask a run to save and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOPS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def on_stop(handle: Callable[[int], None]) -> Iterator[dict[int, Any]]:
    """Gives the handlers that it displaces. `nohup` ignores SIGHUP, and that is respected."""
    is_main = threading.current_thread() is threading.main_thread()  # only that may have handlers
    wanted = [n for n in STOPS if is_main and not (n.name == "SIGHUP" and signal.getsignal(n) == signal.SIG_IGN)]
    before = {int(number): signal.signal(number, lambda received, _: handle(received)) for number in wanted}
    try:
        yield before
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Stopped(Exception):
    """All ranks have stopped at the same step, and that step is saved."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number
