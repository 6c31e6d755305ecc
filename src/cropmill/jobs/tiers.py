"""Suiting a job to its device and its number of images: `tiers` fill in keys that are null."""

from collections.abc import Mapping
from dataclasses import replace

from cropmill.config.settings import Settings
from cropmill.errors import UserError
from cropmill.jobs.transfer import why_pixels_are_needed
from cropmill.launch.job import Job

CACHING = "model.cached_views", "model.token_drop"


def suited(job: Job, settings: Settings, accelerator: str, images: int) -> Settings:
    """The values are written into the job's config, so that a resumed run keeps them."""
    for tier in settings.tiers:
        if tier.accelerator in (None, accelerator) and images <= (tier.most_images or images):
            settings = _filled(job, settings, {key: own for key, own in tier.values.items() if key not in CACHING})
            if why_pixels_are_needed(job, settings, tier.values.get(CACHING[0], 0)):
                return settings
            return _filled(job, settings, tier.values)
    return settings


def _filled(job: Job, settings: Settings, values: Mapping[str, float]) -> Settings:
    for key, value in values.items():
        section, _, name = key.partition(".")
        if not isinstance(own := job.config.get(section), dict) or name not in own:
            raise UserError(
                f"tiers gives a value for '{key}', which isn't a setting. Name one, such as data.image_size."
            )
        own[name] = value if own[name] is None else own[name]
    filled = Settings.of(job.config)
    return replace(filled, logger=settings.logger, data=replace(filled.data, channels=settings.data.channels))
