"""Importing torch and Lightning, which is most of the time that a short command takes."""

import atexit
import gc
import sys
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    """The libraries' objects live as long as the process. The collector needn't search them, now or later."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _let_triton_go() -> None:
    """Its extension prints a page about leaks unless its objects are collected."""
    if "triton" in sys.modules:
        gc.unfreeze()
