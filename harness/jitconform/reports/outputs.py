"""Write a results file, a page or a plot without destroying another file or losing the output."""

import os
import re
import shutil
import stat
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile, TemporaryFile

from jitconform.model.errors import InputError


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that jitconform writes. It may replace an existing file only if that is of the same kind."""

    title: str
    suffixes: tuple[str, ...]
    start: bytes
    """A file with another suffix is recognised if its first bytes match this pattern."""


RESULTS = OutputKind("a results file", (".json",), rb'\W*"format"')
PAGE = OutputKind("a report", (".html", ".htm"), rb"(?s)\s*<!doctype html>.*<title>jitconform")
PLOT = OutputKind("a plot", (".svg",), rb"\s*<svg")


def require_usable(path: Path, kind: OutputKind, taken: Mapping[Path, str] | None = None) -> None:
    """Raise `InputError` unless `kind` can be written at `path` without loss. Call it before the work starts.

    It creates the path's folder. `taken` maps the command's inputs and other outputs to a description of each.
    """
    target = _target(path)
    for other, words in (taken or {}).items():
        if target == _target(other) or (os.path.exists(path) and os.path.exists(other) and path.samefile(other)):
            raise InputError(f"{path} would replace {words}; name another file")
    try:
        if path.is_dir():
            raise InputError(f"{path} is a folder")
        if _is_stream(path):
            if not os.access(path, os.W_OK if _descriptor(path) is None else os.F_OK):
                raise InputError(f"cannot write {path}")
            return
        if target.suffix == ".py" or not _is_replaceable(target, kind):
            raise InputError(f"{path} is not {kind.title}, and would be overwritten; name a {kind.suffixes[0]} file")
        target.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=target.parent).close()
    except OSError as error:
        raise InputError(f"cannot write in {target.parent}: {error.strerror}") from None


def write(path: Path, text: str) -> None:
    """Replace a file in one step, keeping its mode. A link is followed, and a pipe or a device is written to.

    If that fails, the text is saved in the folder for temporary files, and an `InputError` says where.
    """
    content = text.encode(errors="replace")
    try:
        if _is_stream(path):
            descriptor = _descriptor(path)
            with open(path if descriptor is None else descriptor, "wb", closefd=descriptor is None) as stream:
                stream.write(content)
        else:
            _replace(_target(path), content)
            _previous(path).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; {_rescued(path, content)}") from None


def update(path: Path, text: str) -> None:
    """Save an interim version of a file. Errors are left for the final `write` to report, and a stream is skipped."""
    with suppress(OSError):
        if not _is_stream(path):
            _replace(_target(path), text.encode(errors="replace"))


def announce(path: Path, words: str) -> None:
    """Print a line about an output. If the output is stdout, print to stderr."""
    print(words, file=sys.stderr if _descriptor(path) == 1 else sys.stdout)


def set_aside(path: Path, notice: str) -> bool:
    """Replace an old file with `notice`, and keep it until `write` or `restore`. Return whether there was one."""
    target, content = _target(path), notice.encode()
    try:
        # If the notice is there already, a killed run left it and has set the real file aside.
        if _is_stream(path) or not target.exists() or target.read_bytes() == content:
            return False
        _replace(target, content, keep_as=_previous(path))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    return True


def restore(path: Path) -> None:
    """Undo `set_aside`."""
    _previous(path).replace(_target(path))


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _previous(path: Path) -> Path:
    target = _target(path)
    return target.with_name(f".{target.name}.previous")


def _is_stream(path: Path) -> bool:
    """Return whether the path is a device, a pipe or an open descriptor. Raise `OSError` for a loop of links."""
    try:
        is_special = not stat.S_ISREG(path.stat().st_mode)
    except FileNotFoundError:
        is_special = False
    return is_special or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """Return the descriptor that a path names, such as 1 for /dev/stdout. Reopening it would truncate a log."""
    if path.name.isdecimal() and _target(path.parent) == _target(Path("/dev/fd")):
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def _is_replaceable(target: Path, kind: OutputKind) -> bool:
    if target.suffix.lower() in kind.suffixes or not target.exists():
        return True
    with target.open("rb") as file:
        start = file.read(1024)
    return not start.strip() or bool(re.match(kind.start, start))


def _replace(target: Path, content: bytes, keep_as: Path | None = None) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        if target.exists():
            shutil.copymode(target, partial)
        if keep_as:
            target.replace(keep_as)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _rescued(path: Path, content: bytes) -> str:
    try:
        with NamedTemporaryFile(prefix="jitconform-", suffix=path.suffix, delete=False) as file:
            file.write(content)
    except OSError as error:
        return f"nor can a temporary file be written: {error.strerror}"
    return f"it is saved as {file.name}"
