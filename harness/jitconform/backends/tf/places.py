"""Where the ops of a graph come from: the user's line, the layer, and for a gradient's op the op that it is for."""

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
"""Inside a function or a loop, a gradient's op has the name of its forward op in its own."""
_TAPE = "gradient_tape/"
_OWN_SCOPES = re.compile(
    r"(while|cond|map|scan|loop_body|einsum|Tensordot|moments|batchnorm|Gelu|resize|dropout|random_\w+|assert_\w+|Assert\w*"
    r"|TensorArray\w*|strided_slice|clip_by_value|logistic_loss)(_\d+)?"
)
"""The name scopes that TensorFlow's own functions open, which are no layers."""


def line_of(op: Any) -> Place:
    return among(((frame.filename, frame.lineno or 0) for frame in reversed(op.traceback or ())), TENSORFLOW)


def of_error(raised: Raised) -> Place:
    """AutoGraph puts the user's frames in the message, since the traceback has those of the code that it generated."""
    traceback = walk_tb(raised.exception.__traceback__ if raised.exception else None)
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback]
    frames += [(file, int(line)) for file, line in re.findall(r'File "([^"]+)", line (\d+)', raised.text)]
    return among(reversed(frames), TENSORFLOW)


class Places:
    """Those of a trace's ops. A gradient's graph must be asked about after the graph that it differentiates."""

    def __init__(self) -> None:
        self._places: dict[Any, Place] = {}
        self._by_name: dict[str, Any] = {}
        self._forward: dict[Any, Any] = {}

    def of(self, op: Any) -> Place:
        """Within the op's own graph. See `Place.inside`."""
        if op not in self._places:
            self._read(op.graph)
        return self._places[op]

    def forward_op(self, op: Any) -> Any:
        """The op whose gradient this one is a part of. For any other op, that op itself."""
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
                scope = (name for name in op.name.split("/")[:-1] if not _OWN_SCOPES.fullmatch(name))
                self._by_name[op.name], place = op, replace(line_of(op), scope="/".join(scope))
                by_rule[private.gradient_name(op)].append(op)
            self._places[op] = place


def _forward_op(op: Any, candidates: list[Any], last: Any) -> Any:
    """Of the ops whose gradient function made `op`, the one that it was called for. A tape works from the end."""
    scope, used = op.name.removeprefix(_TAPE).rpartition("/")[0], {x.name for x in op.inputs}
    ways = (
        lambda each: each.name == scope,
        lambda each: any(x.name in used for x in (*each.inputs, *each.outputs)),
        lambda each: each is last,
        lambda each: each.name.startswith(scope),
    )
    return next((each for fits in ways for each in reversed(candidates) if fits(each)), None)
