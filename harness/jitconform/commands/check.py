"""`jitconform check`: a model, with nothing to write."""

import argparse
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any, NoReturn

import pytest

from jitconform.model import dtypes, memory
from jitconform.model.errors import CaseError, InputError
from jitconform.model.precision import MATMULS
from jitconform.plugin.model_run import ModelRun
from jitconform.targets import input_files
from jitconform.targets.target import InputOverrides, Target
from jitconform.targets.workers import TIMEOUT, most_memory
from jitconform.worker.pool import cores

_ALSO = "It also takes the options of `jitconform run`, such as --jit-json, --jit-html, --jit-framework, -n and -k."
_ROOM_FOR_A_CELL = 8 * memory.GB
"""`-n auto` allows this for each cell. The training step of a model of 100 million weights takes about this."""


def main(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> int:
    try:
        target, own, others = parsed(parser, arguments)
        at_once, others = _at_once(others)
    except InputError as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return pytest.ExitCode.USAGE_ERROR
    isolation = [f"--config-file={os.devnull}", "--rootdir=.", "--noconftest", "-p", "no:cacheprovider"]
    settings = {"verbosity_test_cases": 1, "jit_timeout": TIMEOUT, "jit_memory": most_memory()}
    defaults = ["--no-header", "-rN", "--capture=no", *(f"-o{name}={value}" for name, value in settings.items())]
    # Calls that are timed must have the machine to themselves.
    run = ModelRun(target, own, 1 if target.options["speed"] else at_once)
    return int(pytest.main([*isolation, *defaults, *others], plugins=[run]))


def _at_once(options: Sequence[str]) -> tuple[int, list[str]]:
    """Take `-n` from pytest's options. Each of xdist's workers would draw the inputs and save the graphs again."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    vars(parser)["error"] = _refuse
    parser.add_argument("-n", "--numprocesses", default="1")
    given, others = parser.parse_known_args(options)
    if given.numprocesses in ("auto", "logical"):
        return max(min(cores(), memory.available() // _ROOM_FOR_A_CELL), 1), others
    if not given.numprocesses.isdecimal():
        raise InputError(f"-n takes a number or auto, not {given.numprocesses!r}")
    return max(int(given.numprocesses), 1), others


def parsed(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> tuple[Target, list[str], list[str]]:
    """Return the target, the options that describe it, and those for pytest. Raises `InputError`."""
    parser.epilog, parser.allow_abbrev = _ALSO, False
    vars(parser)["error"] = _refuse
    parser.add_argument("target", help="a .keras file, a SavedModel's folder, or module:name or file.py:name")

    def per_input(option: str, parse: Callable[[str], Any], metavar: str, text: str) -> None:
        parser.add_argument(
            option, type=partial(_named, parse), action="append", default=[], metavar=metavar, help=text
        )

    per_input("--shape", _shape, "[NAME=]8,?,3", "an input's shape; ? is tried at several sizes")
    per_input("--range", _range, "[NAME=]LOW,HIGH", "draw an input from LOW up to, but not including, HIGH")
    per_input("--dtype", _dtype, "[NAME=]DTYPE", "the dtype of an input that has no signature (default: float32)")
    parser.add_argument(
        "--inputs", type=Path, metavar="FILE", help="real inputs as .npz or .npy, by name; `labels` for training"
    )
    parser.add_argument(
        "--custom", action="append", default=[], metavar="MODULE", help="a module or .py file of custom layers"
    )
    parser.add_argument("--unsafe", action="store_true", help="turn Keras's safe mode off: loading may run any code")
    parser.add_argument(
        "--matmul", choices=MATMULS, help="the precision of float32 matmuls on a GPU (default: the framework's, TF32)"
    )
    parser.add_argument("--speed", action="store_true", help="also time each call with and without XLA")
    given, others = parser.parse_known_args(arguments)
    if arguments[0] != given.target and (before := arguments[arguments.index(given.target) - 1]) in others:
        raise InputError(f"give the target first; {given.target!r} may be the value of {before}")
    own, rest = [], iter(others)
    following = next(rest, None)
    for word in arguments:
        if word == following:
            following = next(rest, None)
        elif word is not given.target:
            own.append(word)
    overrides = InputOverrides(given.shape, given.range, given.dtype, given.inputs)
    options = {"speed": given.speed, "matmul": given.matmul}
    target = Target(given.target, overrides, given.custom, given.unsafe, options)
    target.require_usable()
    input_files.read(overrides.file)
    return target, own, others


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def _named(parse: Callable[[str], Any], text: str) -> tuple[str | None, Any]:
    name, _, value = text.rpartition("=")
    return name or None, parse(value.strip(" ()[]"))


def _shape(text: str) -> tuple[int | None, ...]:
    sizes = [size for size in re.split(r"[,x\s]+", text) if size]
    if not all(re.fullmatch(r"[0-9]{1,9}|\?|None|-1", size) for size in sizes):
        raise argparse.ArgumentTypeError(f"a shape is made of sizes and ?, as in 8,?,3, not {text!r}")
    return tuple(int(size) if size.isdigit() else None for size in sizes)


def _range(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        low = high = 0
    if not (low < high and isfinite(high - low)):
        raise argparse.ArgumentTypeError(f"a range is LOW,HIGH with LOW below HIGH, as in 0,255, not {text!r}")
    return low, high


def _dtype(text: str) -> str:
    try:
        return dtypes.name(dtypes.resolve(text))
    except CaseError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
