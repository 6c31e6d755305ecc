"""Importing torch and Lightning, which is most of the time that a short command takes."""

import gc
from importlib import import_module
from types import ModuleType


def imported(name: str) -> ModuleType:
    """The libraries' objects live as long as the process. The collector needn't search them, now, later or at exit."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
