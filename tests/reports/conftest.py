import re
from dataclasses import dataclass
from itertools import count

import pytest

from jitconform import cli
from jitconform.reports import results_file


@dataclass(frozen=True)
class Answer:
    status: int
    output: str
    complaint: str

    @property
    def sections(self):
        """The lines under each heading, with their columns between bars."""
        found = {}
        for line in self.output.splitlines():
            if heading := re.match(r"(\w[^:]*): [\d,]+ cells?\b", line):
                lines = found[heading[1]] = []
            elif line.startswith(" "):
                lines.append(re.sub(" {2,}", " | ", line.strip()))
        return found


@pytest.fixture
def command(tmp_path, capsys, monkeypatch):
    """Runs `jitconform` in this process, on a wide screen. A run among the arguments is written to a file first."""
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("LINES", "40")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    numbers = count()

    def word(argument):
        if isinstance(argument, results_file.RunRecord):
            results_file.write(path := tmp_path / f"run{next(numbers)}.json", argument)
            return str(path)
        return str(argument)

    def call(*arguments):
        words = list(map(word, arguments))
        capsys.readouterr()
        return Answer(cli.main(words), *capsys.readouterr())

    return call
