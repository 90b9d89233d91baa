"""What XLA's passes do to a function, read from the files that `--xla_dump_to` writes."""

import re
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jitconform.model.run import Phase, phase_listeners

# XLA dumps the module at the start of each pipeline, and after each pass that changed it.
_DUMP = re.compile(r"\.\d{4,}\.(?P<pipeline>[^.]+)\.after_(?P<name>[^.]+)\.before_(?P<next>[^.]+)\.txt$")
_OPCODE = re.compile(r"[\]})] ([a-z][a-z-]*)\(")
_BOOKKEEPING = {"bitcast", "broadcast", "constant", "copy", "get-tuple-element", "parameter", "reshape", "tuple"}


def dump_flags(folder: Path, *, with_metadata: bool = False) -> str:
    flags = f'--xla_dump_to="{folder}" --xla_dump_hlo_pass_re=.*'
    return flags if with_metadata else f"{flags} --xla_dump_disable_metadata=true"


def dumps(folder: Path, module: str) -> list[tuple[str | None, str, Path]]:
    """Return a module's dumps in order, each as the pass that has just run, the pass that runs next, and the file.

    XLA dumps a nested pipeline as if it were a pass, but its own passes say more. So a pipeline's name is replaced by
    None where it has just run, and by "" where it is next.
    """
    matches = [(match, file) for file in sorted(folder.glob(f"{module}.*")) if (match := _DUMP.search(file.name))]
    pipelines = {match["pipeline"] for match, _ in matches} | {"pipeline-start", "pipeline-end"}
    return [
        (None if match["name"] in pipelines else match["name"], match["next"] * (match["next"] not in pipelines), file)
        for match, file in matches
    ]


@contextmanager
def only_the_function(folder: Path) -> Iterator[None]:
    """On exit, leave in `folder` only what the first compile phase dumped, and so nothing from eager ops."""
    phases: list[Phase] = []
    kept: set[Path] = set()

    def discard() -> None:
        for file in set(folder.glob("module_*")) - kept:
            shutil.rmtree(file) if file.is_dir() else file.unlink()

    def listen(phase: Phase) -> None:
        if Phase.COMPILE not in phases and phase is Phase.COMPILE:
            discard()
        elif phases.count(Phase.COMPILE) == 1 and phases[-1] is Phase.COMPILE:
            kept.update(folder.glob("module_*"))
        phases.append(phase)

    phase_listeners.append(listen)
    yield
    listen(Phase.RUN)
    discard()


@dataclass(frozen=True)
class PassRun:
    """One run of a pass that changed the module."""

    name: str
    before: str
    after: str

    @property
    def substance(self) -> int:
        """The number of instructions that the pass added or removed, not counting bookkeeping such as `reshape`."""
        before, after = (Counter(_OPCODE.findall(text)) for text in (self.before, self.after))
        return sum(n for opcode, n in ((before - after) + (after - before)).items() if opcode not in _BOOKKEEPING)


@dataclass(frozen=True)
class History:
    changes: tuple[PassRun, ...] = ()
    last: str | None = None
    """The final module from which code was generated, or the module as it was when compilation stopped."""
    upcoming: tuple[str, ...] = ()
    """If compilation stopped early, the pass that was about to run, which may be what stopped it."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        first = min((file.name.partition(".")[0] for file in folder.glob("module_*.txt")), default="")
        changes: list[PassRun] = []
        text, upcoming = None, ""
        for name, following, file in dumps(folder, first):
            before, text, upcoming = text, _tidied(file.read_text(errors="replace")), following
            if before and name:
                changes.append(PassRun(name, before, text))
        if finished := next(folder.glob(f"{first}.*after_optimizations.txt"), None):
            return cls(tuple(changes), _tidied(finished.read_text(errors="replace")))
        return cls(tuple(changes), text, (upcoming,) * bool(upcoming))

    @property
    def passes(self) -> list[str]:
        """The passes that changed the module or may have stopped compilation, ordered by their last run."""
        names = [*(change.name for change in self.changes), *self.upcoming]
        return list(dict.fromkeys(reversed(names)))[::-1]

    def main_change(self, name: str) -> PassRun | None:
        """Return the run of this pass that changed the most. A pass may run many times, and most runs only tidy up."""
        return max((c for c in self.changes if c.name == name), key=lambda change: change.substance, default=None)


def _tidied(text: str) -> str:
    """Return HLO text without its metadata, its tables of source files and TensorFlow's long computation names."""
    text = re.sub(r"(?m)^(FileNames|FunctionNames|FileLocations|StackFrames)\n(.+\n)*\n*", "", text)
    text = re.sub(r"a_inference_\w*XlaMustCompile\w*", "main", text)
    return re.sub(r", parameter_replication=\{false\}|, metadata=\{[^}]*\}", "", text).strip()
