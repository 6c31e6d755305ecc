"""Suiting a job to its device and its number of images: `tiers` fill in keys that are null."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import median
from typing import Any

from cropmill.config.settings import Settings, Tier, section
from cropmill.data.split import Split
from cropmill.errors import UserError
from cropmill.jobs.transfer import why_pixels_are_needed
from cropmill.launch.job import Job

CACHING = "model.cached_views", "model.token_drop"


def fitting_tiers(job: Job, settings: Settings, accelerator: str, train: Split) -> list[Tier]:
    """Once a job has chosen, its other ranks and its later attempts choose alike."""

    def fits(tier: Tier) -> bool:
        return (
            tier.accelerator in (None, accelerator)
            and len(train) <= (tier.most_images or len(train))
            and not (tier.most_side and _usual_side(train) > tier.most_side)
            and (settings.model.has_trunk or not tier.if_familiar)
        )

    return [settings.tiers[job.config["tier"]]] if "tier" in job.config else list(filter(fits, settings.tiers))


def suited(job: Job, settings: Settings, tier: Tier) -> Settings:
    """The values are written into the job's config, so that a resumed run keeps them."""
    job.config["tier"] = settings.tiers.index(tier)
    later = CACHING if settings.model.has_trunk else (*CACHING, "model.tail")
    settings = _filled(job, settings, {key: own for key, own in tier.values.items() if key not in later})
    views = tier.values.get("model.cached_views", 0)
    needs_pixels = job.command != "train" or why_pixels_are_needed(job, settings, views)
    return settings if needs_pixels else _filled(job, settings, tier.values)


def _usual_side(split: Split) -> float:
    """The median of the shorter side, among images from all over the split."""
    photos, rows = split.photos, split.rows[:: max(len(split) // 32, 1)]
    return median(min(photos.size(row)) for row in rows.tolist())


def _filled(job: Job, settings: Settings, values: Mapping[str, float]) -> Settings:
    for key, value in values.items():
        name, _, own = key.partition(".")
        part: Any = getattr(settings, name, None)
        if not (isinstance(job.config.get(name), dict) and hasattr(part, "options") and own in job.config[name]):
            raise UserError(f"tiers gives a value for '{key}', which isn't a setting such as data.image_size.")
        if getattr(part, own, job.config[name][own]) is None:
            job.config[name][own] = value
            checked = section(type(part), job.config[name], name)
            field = own if hasattr(part, own) else "options"
            settings = replace(settings, **{name: replace(part, **{field: getattr(checked, field)})})
    return settings
