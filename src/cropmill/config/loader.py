"""Hydra's config loader, made to merge each set of files once for all of a sweep's jobs."""

from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.config_repository import CachingConfigRepository
from hydra._internal.utils import create_config_search_path
from hydra.core.config_search_path import SearchPathQuery
from omegaconf import DictConfig


class ConfigLoader(ConfigLoaderImpl):
    """Hydra's `compose` needs its global instance, which the caller's own app may hold. This needs none."""

    def __init__(self, config_dir: str | Path | None) -> None:
        search_path = create_config_search_path("pkg://cropmill.conf")
        if config_dir is not None:
            search_path.prepend(
                "command-line", f"file://{Path(config_dir).absolute()}", SearchPathQuery(provider="schema")
            )
        super().__init__(search_path)
        self._files: dict[str, Any] = {}
        self._merged: dict[str, DictConfig] = {}

    def _parse_overrides_and_create_caching_repo(self, *args: Any, **options: Any) -> Any:
        overrides, repository = super()._parse_overrides_and_create_caching_repo(*args, **options)
        repository.cache = self._files
        return overrides, repository

    def _compose_config_from_defaults_list(self, defaults: Any, repo: Any) -> DictConfig:
        key = repr([(own.config_path, own.package) for own in defaults])
        if key not in self._merged:
            unread = CachingConfigRepository(repo.delegate)  # merging changes the files' own nodes
            self._merged[key] = super()._compose_config_from_defaults_list(defaults, unread)
        return deepcopy(self._merged[key])
