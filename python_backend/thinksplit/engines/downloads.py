"""How far an engine is with a model's weights. It downloads them itself, so its cache is read."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from os import stat_result
from pathlib import Path

from huggingface_hub import HfApi, constants
from huggingface_hub.hf_api import RepoFile

from thinksplit.progress import never_silent

log = logging.getLogger("thinksplit")

Choice = Callable[[list[str]], Iterable[str]]
"""Takes the paths of a model's files on the hub, and gives those that the engine downloads."""


@contextmanager
def reporting_load(model: str, choose: Choice, revision: str | None = None) -> Iterator[None]:
    started = time.monotonic()
    with never_silent(Download(model, choose, revision).describe):
        yield
    log.info("loaded %s in %.0f s", model, time.monotonic() - started)


class Download:
    """The hub is asked for the total only once a file grows, so a cached model costs no request."""

    def __init__(self, model: str, choose: Choice, revision: str | None = None) -> None:
        self._model, self._choose, self._revision = model, choose, revision
        self._folder = Path(constants.HF_HUB_CACHE, "models--" + model.replace("/", "--"), "blobs")
        self._at_first = self._blobs()

    def describe(self) -> str:
        # A file is named after its hash, with a suffix while it is unfinished. One that an earlier
        # start has left unfinished counts only if it is resumed.
        whole, growing, new_bytes = {}, {}, 0
        for name, blob in self._blobs().items():
            digest, _, suffix = name.partition(".")
            before = self._at_first.get(name)
            is_new = before is None or before.st_size != blob.st_size
            new_bytes += blob.st_size * is_new
            if not suffix:
                whole[digest] = blob.st_size
            elif is_new:
                growing[digest] = blob.st_size
        if not growing:
            return f"still loading {self._model}"
        if total := sum(self._wanted.values()):
            done = sum(size for digest, size in (growing | whole).items() if digest in self._wanted)
            return f"downloading {self._model}: {_amounts(done, total)}"
        return f"downloading {self._model}: {_amounts(new_bytes)} so far"

    @cached_property
    def _wanted(self) -> dict[str, int]:
        """The size of each file by its hash, if the hub tells."""
        try:
            listed = HfApi().list_repo_tree(self._model, recursive=True, revision=self._revision)
            files = {each.path: each for each in listed if isinstance(each, RepoFile)}
        except Exception as error:  # The hub's errors share no base across its HTTP libraries.
            log.debug("the size of %s is unknown: %s", self._model, error)
            return {}
        chosen = (files[path] for path in self._choose(list(files)))
        return {each.lfs.sha256 if each.lfs else each.blob_id: each.size for each in chosen}

    def _blobs(self) -> dict[str, stat_result]:
        blobs = {}
        with suppress(OSError):  # A model in a folder has none, and its name may be too long.
            for path in self._folder.iterdir():
                with suppress(OSError):  # A finished download is renamed.
                    blobs[path.name] = path.stat()
        return blobs


def _amounts(*sizes: int) -> str:
    """Such as "1.2 of 6.2 GB", in the unit of the last."""
    if sizes[-1] >= 1e9:
        return " of ".join(f"{size / 1e9:.1f}" for size in sizes) + " GB"
    return " of ".join(f"{size / 1e6:.0f}" for size in sizes) + " MB"
