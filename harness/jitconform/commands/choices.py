"""Options that several commands have."""

import argparse
from math import inf

from jitconform.backends import FRAMEWORKS, why_missing
from jitconform.model.errors import InputError


def seconds(text: str) -> float:
    if not 0 < float(text) < inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number of seconds")
    return float(text)


def seed(text: str) -> int:
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"{text} is not an integer from 0 up")
    return int(text)


def add_frameworks(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--framework", choices=list(FRAMEWORKS), help="(default: each that is installed)")


def frameworks(given: argparse.Namespace) -> tuple[str, ...]:
    wanted = [given.framework] if given.framework else list(FRAMEWORKS)
    if not (installed := tuple(name for name in wanted if not why_missing(name))):
        raise InputError(" and ".join(filter(None, map(why_missing, wanted))))
    return installed
