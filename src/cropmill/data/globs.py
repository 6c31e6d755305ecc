"""`data.include` and `data.exclude`."""

import re
from collections.abc import Sequence
from fnmatch import translate
from pathlib import PurePath

from cropmill.data.split import composed
from cropmill.errors import UserError


class Globs:
    """A glob matches a file's path from the root, any ending of that, or a folder on the way, in any letter case."""

    def __init__(self, include: Sequence[str] | None, exclude: Sequence[str] | None) -> None:
        self.include, self.exclude = include or (), exclude or ()
        self._patterns = {glob: _compiled(glob) for glob in (*self.include, *self.exclude)}
        self._unmatched = dict.fromkeys(self._patterns)

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def keeps(self, path: str) -> bool:
        matched = {glob for glob, pattern in self._patterns.items() if pattern.search(composed(path))}
        for glob in matched:
            self._unmatched.pop(glob, None)
        return matched.isdisjoint(self.exclude) and not (self.include and matched.isdisjoint(self.include))

    def excludes_folder(self, path: PurePath) -> bool:
        """Whether all that is in it is left out, whatever its name."""
        inside = f"{path.as_posix()}/\0"
        self.keeps(inside)
        names_folders = self.include and all("/" in glob or "*" not in glob for glob in self.include)
        is_excluded = any(self._patterns[glob].search(inside) for glob in self.exclude)
        return is_excluded or bool(names_folders and not self.keeps(inside))

    def refuse_unmatched(self, root: object) -> None:
        for glob in self._unmatched:
            key = "data.include" if glob in self.include else "data.exclude"
            raise UserError(
                f"{key} has '{glob}', which matches none of the dataset's files in {root}. Correct it, or leave it "
                f"out. Several go in brackets: '{key}=[*.png,masks/*]'."
            )


def _compiled(glob: str) -> re.Pattern[str]:
    parts = composed(glob).replace("\\", "/").removeprefix("./").strip("/").removeprefix("**/").split("/**/")
    body = "/(?:.*/)?".join(re.sub(r"\\[Zz]$", "", translate(part)) for part in parts)
    return re.compile(f"(?:^|/){body}(?:/|$)", re.IGNORECASE)
