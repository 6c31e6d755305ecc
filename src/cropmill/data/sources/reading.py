"""Reading files that may be damaged or hostile."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cropmill.errors import UserError

DIGITS = tuple("0123456789")

_ARRAY_PARTS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turns whatever a parser raises into an error that names the file."""
    try:
        yield
    except UserError:
        raise
    except FileNotFoundError as error:
        raise UserError(
            f"{error.filename or path} is missing. Restore it, or delete its folder to fetch it anew."
        ) from error
    except Exception as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".") or type(error).__name__
        raise UserError(f"cannot read {path} as {kind}: {reason}. Replace it with a fresh copy.") from error


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, and only plain data is loaded")
        return super().find_class(module, name)


def unpickle(path: Path) -> dict[str, Any]:
    """A pickled dict of arrays and lists, read without running any code of its choosing."""
    with path.open("rb") as file:
        return {text(key): value for key, value in _DataOnly(file, encoding="latin1").load().items()}


def text(value: bytes | str) -> str:
    return value.decode() if isinstance(value, bytes) else value
