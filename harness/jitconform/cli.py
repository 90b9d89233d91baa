"""The `jitconform` command. Each subcommand is a module of `commands`, imported only when it is chosen."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from jitconform.backends import version
from jitconform.model.errors import InputError

COMMANDS = {
    "run": "run the built-in suites; takes suites, ids and pytest options",
    "check": "check a .keras file, a SavedModel or module:function, with nothing to write",
    "merge": "join the results files of a sharded run",
    "compare": "set TensorFlow beside JAX",
    "diff": "show what changed between two runs",
    "report": "write a results file as one HTML page",
    "ledger": "draft ledger entries for new failures",
    "faults": "list and search the known faults, the most serious first",
    "coverage": "list the ops and primitives that the suites reach, and the rest",
    "explain": "shrink a failing cell, find its cause and write a bug report",
    "hunt": "look for new faults with generated programs",
    "sweep": "judge a unary op on every value of a dtype",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="jitconform", description="Conformance tests for TF and JAX under XLA.")
    parser.add_argument("--version", action="version", version=f"jitconform {version('jitconform')}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in COMMANDS.items():
        choices.add_parser(name, add_help=False, help=text)
    name = parser.parse_args(arguments[:1]).command
    subparser = argparse.ArgumentParser(
        prog=f"jitconform {name}", description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}."
    )
    try:
        return int(import_module(f"jitconform.commands.{name}").main(subparser, arguments[1:]))
    except InputError as error:
        print(f"{subparser.prog}: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
