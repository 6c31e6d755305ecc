"""Errors that the user can mend, and the words that help them to."""

import errno
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

NO_ROOT = "data.root needs a value. Add data.root=<the dataset's folder> to the command."


class UserError(Exception):
    """Bad input. The message names the thing, the cause and the way out, and is shown without a traceback."""


def closest(name: str, known: Iterable[str]) -> str:
    """A hint such as " (closest: 'cats')", or nothing when no name is known."""
    by_folded = {option.casefold(): option for option in known}
    swapped = [option for option in by_folded if sorted(option) == sorted(name.casefold())]
    matches = get_close_matches(name.casefold(), swapped or by_folded, n=1, cutoff=0)
    return f" (closest: '{by_folded[matches[0]]}')" if matches else ""


def some(names: Sequence[str], limit: int = 3) -> str:
    """The first few of a list that may be long."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def about_the_disk(error: BaseException) -> str | None:
    """One line, for an error that is the disk's fault or its permissions', whoever met it."""
    if isinstance(error, OSError) and error.errno in (
        errno.EACCES,
        errno.EPERM,
        errno.EROFS,
        errno.ENOSPC,
        errno.EDQUOT,
    ):
        where = f" {error.filename}" if error.filename else " the disk"
        return f"cannot use{where}: {error.strerror}. Check its permissions and free space, or choose another place."
    return None
