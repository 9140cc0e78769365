"""The files of one Triton's Python backend, which stay behind if Triton or a step is killed."""

import os
import shutil
import uuid
from pathlib import Path

from thinksplit.errors import SetupError
from thinksplit.launch.janitor import Note

SHARED_MEMORY_FOLDER = Path("/dev/shm")
MORE_SHARED_MEMORY = "give Docker --shm-size 8g, or in Kubernetes mount an emptyDir of Memory"

_MIB = 2**20
_LEAST_SHARED_BYTES = 4 * _MIB
"""Each of the three steps starts with 1 MiB, and grows by as much."""


def check_shared_memory() -> None:
    """Without room there, Triton ends with a bus error or a message about a memory key."""
    if not os.access(SHARED_MEMORY_FOLDER, os.W_OK):
        raise SetupError(f"Triton's Python backend needs to write to {SHARED_MEMORY_FOLDER}")
    total, _, free = shutil.disk_usage(SHARED_MEMORY_FOLDER)
    if total and free < _LEAST_SHARED_BYTES:  # A tmpfs without a limit reports no size.
        raise SetupError(
            f"{SHARED_MEMORY_FOLDER} has {free / _MIB:.1f} of {total / _MIB:,.0f} MiB free, and "
            f"Triton needs at least {_LEAST_SHARED_BYTES // _MIB}: free some, {MORE_SHARED_MEMORY}"
        )


class BackendFiles:
    """Its regions of shared memory, and its folder in /tmp. Make this before Triton starts."""

    def __init__(self, note: Note = lambda _: None) -> None:
        self.region_prefix = f"thinksplit_{uuid.uuid4().hex[:12]}_"
        self._note = note
        self._older_folders = _backend_folders()
        self._folder: Path | None = None
        note(SHARED_MEMORY_FOLDER / f"{self.region_prefix}*")

    def find_folder(self) -> None:
        """Its name is random. It is there before any region, so a lone new one must be it."""
        if self._folder is None and self._regions():
            new = _backend_folders() - self._older_folders
            if len(new) == 1:
                self._folder = new.pop()
                self._note(self._folder)

    def remove(self) -> None:
        for region in self._regions():
            region.unlink(missing_ok=True)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def _regions(self) -> list[Path]:
        return list(SHARED_MEMORY_FOLDER.glob(f"{self.region_prefix}*"))


def _backend_folders() -> set[Path]:
    return set(Path("/tmp").glob("python_env_*"))
