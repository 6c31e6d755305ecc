"""From files on disk to batches on the training device."""

from cropmill.data.decoding.files import Files
from cropmill.data.split import Split

__all__ = ["Files", "Split"]
