"""Photos that note a damaged file and go on, for a caller that then leaves its result out."""

import numpy as np

from cropmill.data.decoding.photos import Box, Patch, Photos, UnreadableError

STAND_IN = (1024, 1024)


class Forgiving(Photos):
    def __init__(self, photos: Photos) -> None:
        self._photos = photos
        self.errors: dict[int, UnreadableError] = {}

    def __len__(self) -> int:
        return len(self._photos)

    def name(self, index: int) -> str:
        return self._photos.name(index)

    def size(self, index: int) -> tuple[int, int]:
        try:
            return self._photos.size(index)
        except UnreadableError as error:
            self.errors[index] = error.bare()
            return STAND_IN

    def read(self, index: int, box: Box, shrink: int = 1) -> Patch:
        if index not in self.errors:
            try:
                return self._photos.read(index, box, shrink)
            except UnreadableError as error:
                self.errors[index] = error.bare()
        top, left, bottom, right = box
        return Patch(np.zeros((bottom - top, right - left), np.int32), top, left)
