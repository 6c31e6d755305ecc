"""cropmill's own behaviour, as ordinary Lightning callbacks. The config names these, and can replace them."""

from cropmill.training.callbacks.checkpointing import Checkpointing
from cropmill.training.callbacks.debugging import Profile, StopAtLoss
from cropmill.training.callbacks.divergence import DivergenceGuard
from cropmill.training.callbacks.ema import MovingAverage
from cropmill.training.callbacks.freezing import Freezing
from cropmill.training.callbacks.progress import Progress, Throughput
from cropmill.training.callbacks.scheduling import Scheduling

__all__ = [
    "Checkpointing",
    "DivergenceGuard",
    "Freezing",
    "MovingAverage",
    "Profile",
    "Progress",
    "Scheduling",
    "StopAtLoss",
    "Throughput",
]
