"""Hugging Face's hub, through its own library, which retries and keeps a cache."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from cropmill.errors import UserError
from cropmill.files import write_json
from cropmill.storage.cache import cache_path
from cropmill.storage.download import TIMEOUT
from cropmill.storage.network import diagnosis, persistently
from cropmill.storage.stored import LocalFile, StoredFile

CHUNK = 1 << 16  # after a cut, the library goes on from its last whole chunk, and its own are 10 MB


@contextmanager
def fetching(what: str, remedy: str) -> Iterator[None]:
    """Around a call that may download from the hub."""
    from huggingface_hub import constants, errors

    usual, constants.DOWNLOAD_CHUNK_SIZE = constants.DOWNLOAD_CHUNK_SIZE, CHUNK
    reasons = {
        errors.GatedRepoError: "it is gated, so accept its terms on its page and run `hf auth login`",
        errors.RepositoryNotFoundError: "the hub has no such repository, or it is private and needs `hf auth login`",
        errors.RevisionNotFoundError: "it has no such revision",
        errors.OfflineModeIsEnabled: "HF_HUB_OFFLINE is set",
    }
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = next((text for kind, text in reasons.items() if isinstance(error, kind)), None)
        found = diagnosis(error)
        if not (reason or found or isinstance(error, OSError | errors.HFValidationError)):
            raise
        reason = reason or (found[0] if found else str(error).splitlines()[0].rstrip("."))
        raise UserError(f"cannot fetch {what}: {reason}. {remedy}") from None
    finally:
        constants.DOWNLOAD_CHUNK_SIZE = usual


class Repository(Mapping[str, StoredFile]):
    """A dataset's files by their paths. Each is downloaded when it is first asked for, into the hub's own cache."""

    def __init__(self, name: str, revision: str | None, endpoint: str | None) -> None:
        """The user's token goes to no other `endpoint` than their usual one."""
        from huggingface_hub import HfApi

        self._name, self._api = name, HfApi(endpoint and endpoint.rstrip("/"), token=False if endpoint else None)
        listing = cache_path("repositories", (name, revision))
        try:
            with fetching(f"the dataset {name}", "Check data.name and data.revision, or try again."):
                about = persistently(lambda: self._api.dataset_info(name, revision=revision, timeout=TIMEOUT))
        except UserError:  # an earlier download serves
            if not listing.exists():
                raise
            self._commit, *self._paths = json.loads(listing.read_bytes())
            return
        self._commit, self._paths = about.sha, [file.rfilename for file in about.siblings or ()]
        with suppress(UserError):
            write_json(listing, [self._commit, *self._paths])

    def __len__(self) -> int:
        return len(self._paths)

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __getitem__(self, path: str) -> StoredFile:
        if path not in self._paths:
            raise KeyError(path)
        with fetching(f"{path} of the dataset {self._name}", "Try again: the files that have arrived are kept."):
            download = partial(self._api.hf_hub_download, self._name, path, repo_type="dataset", revision=self._commit)
            return LocalFile(Path(str(download())))
