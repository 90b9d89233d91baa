"""The source locations of a graph's ops: the user's line, the layer and, for a gradient's op, its forward op."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from traceback import walk_tb
from typing import Any

import tensorflow as tf

from jitconform.backends.tf import private
from jitconform.model.place import Place, among
from jitconform.model.run import Raised

TENSORFLOW = str(Path(tf.__file__).parent)

_BY_NAME = re.compile(r"(?:^|/)gradients(?:_\d+)?/(.+?)_grad(?:_\d+)?/")
"""Inside a function or a loop, the name of a gradient's op contains the name of its forward op."""
_TAPE = "gradient_tape/"
_TENSORFLOW_SCOPES = re.compile(
    r"(while|cond|map|scan|loop_body|einsum|Tensordot|moments|batchnorm|Gelu|resize|dropout|random_\w+|assert_\w+|Assert\w*"
    r"|TensorArray\w*|strided_slice|clip_by_value|logistic_loss)(_\d+)?"
)
"""The name scopes that TensorFlow's own functions open, which are not layers."""


def line_of(op: Any) -> Place:
    return among(((frame.filename, frame.lineno or 0) for frame in reversed(op.traceback or ())), TENSORFLOW)


def of_error(raised: Raised) -> Place:
    """Return the user's line at which an error was raised.

    The message is searched too. AutoGraph puts the user's frames there, since the traceback shows its generated code.
    """
    traceback = walk_tb(raised.exception.__traceback__ if raised.exception else None)
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback]
    frames += [(file, int(line)) for file, line in re.findall(r'File "([^"]+)", line (\d+)', raised.text)]
    return among(reversed(frames), TENSORFLOW)


class Places:
    """The source locations of a trace's ops. Ask about a forward graph before asking about its gradient's graph."""

    def __init__(self) -> None:
        self._places: dict[Any, Place] = {}
        self._by_name: dict[str, Any] = {}
        self._forward: dict[Any, Any] = {}

    def of(self, op: Any) -> Place:
        """Return the op's source location within its own graph. `Place.inside` adds that of the enclosing call."""
        if op not in self._places:
            self._read(op.graph)
        return self._places[op]

    def forward_op(self, op: Any) -> Any:
        """Return the forward op whose gradient `op` is part of, or `op` itself if it is not part of a gradient."""
        self.of(op)
        return self._forward.get(op) or op

    def _read(self, graph: Any) -> None:
        by_rule: dict[str, list[Any]] = defaultdict(list)
        last = None
        for op in graph.get_operations():
            functions = [frame.name for frame in op.traceback or ()]
            if named := _BY_NAME.search(op.name):
                self._forward[op] = forward = self._by_name.get(named[1])
                place = replace(self._places[forward] if forward else Place("", 0), backward=True)
            elif "imperative_grad" in functions:
                candidates = next((by_rule[name] for name in functions if by_rule.get(name)), [])
                self._forward[op] = last = _forward_op(op, candidates, last) or last
                place = replace(self._places[last] if last else line_of(op), backward=True)
            else:
                scope = (name for name in op.name.split("/")[:-1] if not _TENSORFLOW_SCOPES.fullmatch(name))
                self._by_name[op.name], place = op, replace(line_of(op), scope="/".join(scope))
                by_rule[private.gradient_name(op)].append(op)
            self._places[op] = place


def _forward_op(op: Any, candidates: list[Any], last: Any) -> Any:
    """Return the candidate whose gradient `op` belongs to. Each candidate has the gradient function that made `op`.

    Later candidates are preferred, because a tape works backwards from the end.
    """
    scope, used = op.name.removeprefix(_TAPE).rpartition("/")[0], {x.name for x in op.inputs}
    tests = (
        lambda each: each.name == scope,
        lambda each: any(x.name in used for x in (*each.inputs, *each.outputs)),
        lambda each: each is last,
        lambda each: each.name.startswith(scope),
    )
    return next((each for fits in tests for each in reversed(candidates) if fits(each)), None)
