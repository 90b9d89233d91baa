"""The compile cache: for each cell, one archive of what the frameworks' own persistent caches stored.

The frameworks never see the user's cache folder. They verify no checksums and write in place, so a damaged or
half-written entry could fail a cell, or run as code. Each worker gives them a staging folder of its own, which holds
one cell's entries while that cell runs and is empty otherwise.
"""

import os
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from uuid import uuid4
from zipfile import ZIP_DEFLATED, ZipFile

from jitconform.backends.gpus import cards
from jitconform.model.installed import builds

_FLAGS = re.compile("(XLA|TF|JAX|NVIDIA)_(?!CPP_).*")
_CPUINFO = Path("/proc/cpuinfo")
_PROCESSOR = re.compile(r"^(?:model name|flags|Features|CPU part)\s*:.*", re.MULTILINE)


def folder_for_this_machine(cache: Path) -> Path:
    """Return the subfolder of the cache for these builds of the frameworks, these flags and this hardware."""
    processor = sorted(set(_PROCESSOR.findall(_CPUINFO.read_text()))) if _CPUINFO.exists() else [platform.node()]
    flags = sorted(item for item in os.environ.items() if _FLAGS.fullmatch(item[0]))
    return cache / _digest(ascii((builds(), flags, platform.machine(), processor, cards().model)))


class CompileCache:
    def __init__(self, folder: Path, staging: Path) -> None:
        self._folder, self._staging = folder, staging

    @contextmanager
    def serving(self, name: str | None) -> Iterator[None]:
        """Let the frameworks find what the cell `name` compiled before, and archive what is new. None disables this."""
        archive = self._folder / f"{_digest(name)}.zip" if name else None
        known = _unpack(archive) if archive else {}
        for entry, content in known.items():
            (self._staging / entry).write_bytes(content)
        yield
        files = list(self._staging.iterdir())
        if archive and {file.name for file in files} != known.keys():
            _pack(archive, {file.name: file.read_bytes() for file in files})
        for file in files:
            file.unlink()


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


def _unpack(archive: Path) -> Mapping[str, bytes]:
    """Return the archive's entries by name, or no entries if any of them fails its checksum."""
    try:
        with ZipFile(archive) as packed:
            return {name: packed.read(name) for name in packed.namelist() if Path(name).name == name != ".."}
    except Exception:  # A damaged archive can raise any of a dozen exception classes.
        return {}


def _pack(archive: Path, entries: Mapping[str, bytes]) -> None:
    partial = archive.with_name(f".{uuid4().hex}")
    # A cache that is full or read-only only makes the run slower, so it is not an error.
    with suppress(OSError):
        archive.parent.mkdir(parents=True, exist_ok=True)
        try:
            with ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as packed:
                for name, content in entries.items():
                    packed.writestr(name, content)
            partial.replace(archive)
        finally:
            partial.unlink(missing_ok=True)
