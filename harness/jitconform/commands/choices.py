"""Options that several commands have."""

import argparse
from collections.abc import Collection
from math import inf

from jitconform.backends import FRAMEWORKS, why_missing
from jitconform.model.errors import InputError
from jitconform.model.wording import chosen


def seconds(text: str) -> float:
    if not 0 < float(text) < inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is not an integer from 0 up")
    return int(text)


def one_of(what: str, typed: str, allowed: Collection[str]) -> str:
    name, *others = chosen(what, [typed], allowed)
    if others:
        raise InputError(f"give one {what}, not {typed!r}")
    return name


def add_frameworks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--framework", action="append", metavar="tf|jax", help="(default: each that is installed)")


def frameworks(given: argparse.Namespace) -> tuple[str, ...]:
    """The frameworks that `--framework` names, or else those that are installed."""
    wanted = chosen("framework", given.framework or FRAMEWORKS, FRAMEWORKS)
    if given.framework and (reason := next(filter(None, map(why_missing, wanted)), None)):
        raise InputError(reason)
    if not (installed := tuple(name for name in wanted if not why_missing(name))):
        raise InputError(" and ".join(filter(None, map(why_missing, wanted))))
    return installed
