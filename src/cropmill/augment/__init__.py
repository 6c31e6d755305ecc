"""Augmentation: ops plan each sample's parameters, and batch kernels apply them."""

from cropmill.augment.plan import Plan
from cropmill.augment.random import Draw

__all__ = ["Draw", "Plan"]
