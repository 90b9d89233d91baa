"""Writing an output harms nothing that is at its path, and loses nothing that was to be written."""

import os
import pty
import stat
import tempfile
import tty
from pathlib import Path

import pytest
from made_up import cell, run

from jitconform.model.errors import InputError
from jitconform.model.shard import Shard
from jitconform.reports import html, outputs, results_file

TEXT = '{"format":1}'


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def written(path):
    """Goes through the steps of a run."""
    outputs.require_usable(path := Path(path), outputs.RESULTS)
    outputs.set_aside(path, "notice")
    outputs.write(path, TEXT)
    return path


def test_a_pipe_is_written_to():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert written("pipe").is_fifo() and reader.read() == TEXT


def test_a_device_is_written_to():
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    with open(ours, "rb", buffering=0) as screen, open(theirs, "rb"):
        assert written(os.ttyname(theirs)).is_char_device() and screen.read(100) == TEXT.encode()


def test_an_open_descriptor_is_written_to_where_it_stands():
    with open("log", "w", buffering=1) as log:
        Path("stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        log.write("before\n")
        assert written("stdout").is_symlink()
        log.write("\nafter")
    assert Path("log").read_text() == f"before\n{TEXT}\nafter"


@pytest.mark.parametrize("exists", [True, False])
def test_a_link_is_followed(exists):
    Path("kept").mkdir()
    if exists:
        Path("kept/real.json").write_text("old")
    Path("link").symlink_to("kept/real.json")
    assert written("link").is_symlink()
    assert {file.name: file.read_text() for file in Path("kept").iterdir()} == {"real.json": TEXT}


def test_a_file_keeps_its_mode():
    Path("r.json").touch(0o600)
    assert stat.S_IMODE(written("r.json").stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("name", "content", "is_replaced"),
    [
        ("r.json", '{"format":1,"res', True),
        ("r.JSON", "left by a run that failed", True),
        ("results", '{"format":1}', True),
        ("tmp1234", "", True),
        ("test_two.py", "def test(): pass", False),
        ("__init__.py", "", False),
        ("ledger.toml", "format = 1", False),
        ("report.html", "<!doctype html>", False),
        ("Makefile", "all:", False),
    ],
)
@pytest.mark.parametrize("through_a_link", [False, True])
def test_only_an_output_of_the_same_sort_is_replaced(name, content, is_replaced, through_a_link):
    Path(name).write_text(content)
    Path("link.json").symlink_to(name)
    path = "link.json" if through_a_link else name
    if is_replaced:
        written(path)
    else:
        with pytest.raises(InputError, match="is not a results file, and would be overwritten"):
            written(path)
    assert Path(name).read_text() == (TEXT if is_replaced else content)


def test_each_output_is_known_under_any_name():
    for kind, text in ((outputs.RESULTS, results_file.text_of(run())), (outputs.PAGE, html.text_of(run()))):
        Path("out").write_text(text)
        outputs.require_usable(Path("out"), kind)
        with pytest.raises(InputError, match="is not a plot"):
            outputs.require_usable(Path("out"), outputs.PLOT)


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_two_names_for_one_file_are_refused(link):
    Path("a.json").touch()
    link(Path("b.json"), "a.json")
    with pytest.raises(InputError, match="would replace the other"):
        outputs.require_usable(Path("b.json"), outputs.RESULTS, {Path("a.json"): "the other"})


def test_a_loop_of_links_is_refused():
    Path("loop").symlink_to("loop")
    with pytest.raises(InputError, match="Too many levels"):
        written("loop")


def test_a_second_killed_run_keeps_what_the_first_set_aside():
    (path := Path("r.json")).write_text("old")
    assert outputs.set_aside(path, "notice") and not outputs.set_aside(path, "notice")
    assert (path.read_text(), Path(".r.json.previous").read_text()) == ("notice", "old")


def test_what_cannot_be_written_is_saved_elsewhere():
    Path("r.json").mkdir()
    with pytest.raises(InputError, match=r"cannot write r\.json: Is a directory; it is saved as ") as caught:
        outputs.write(Path("r.json"), TEXT)
    assert Path(str(caught.value).rpartition(" as ")[2]).read_text() == TEXT


@pytest.mark.parametrize("name", ["merge", "report"])
def test_no_command_writes_over_a_source_file(command, name):
    Path("test_two.py").write_text("source")
    assert command(name, run(cell(), shard=Shard(1, 1)), "-o", "test_two.py").status == 2
    assert Path("test_two.py").read_text() == "source"
