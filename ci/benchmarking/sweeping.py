"""The CPU time of a sweep, against that of only computing the compiled function and the reference."""

import sys
from collections.abc import Callable, Sequence
from time import process_time

import numpy as np

from jitconform import backends
from jitconform.backends.protocol import call_op
from jitconform.diagnosis.sweep import judging
from jitconform.ops import CATALOGUE

OPS = ("exp", "log", "sin", "tanh", "sqrt")
FLOAT32 = np.dtype(np.float32)
STRIDE = 2**23
"""One chunk is taken from the middle of each sign and exponent: a 32nd of the inputs, as varied as the whole."""


def times(name: str, framework: str) -> tuple[float, float]:
    """The sweep's seconds and the bare loop's. They take turns, so that a busy machine slows both alike."""
    sweep, starts = judging.Sweep(name, FLOAT32, (framework,)), range(STRIDE // 2, 2**32, STRIDE)
    loops, totals = (lambda part: judging.tally_chunks(sweep, part), _bare(name, framework)), [0.0, 0.0]
    for loop in loops:
        loop(starts[:1])
    for part in (starts[offset::8] for offset in range(8)):
        for which, loop in enumerate(loops):
            start = process_time()
            loop(part)
            totals[which] += process_time() - start
    return totals[0], totals[1]


def _bare(name: str, framework: str) -> Callable[[Sequence[int]], None]:
    """It has the sweep's sizes of chunk and block, since it is slower with larger ones."""
    op, driver = CATALOGUE[name], backends.driver(framework, "cpu")
    options = {"autograph": False} if framework == "tf" else {}
    compiled = driver.jit(lambda x: call_op(op, framework, driver.module, [x], {}), **options)

    def loop(starts: Sequence[int]) -> None:
        with np.errstate(all="ignore"):
            for start in starts:
                x = np.arange(start, start + judging.CHUNK, dtype=np.uint32).view(FLOAT32)
                np.asarray(compiled(x))
                for block in x.reshape(-1, judging.BLOCK):
                    op.evaluate([block.astype(np.float64)], {}, FLOAT32)

    return loop


if __name__ == "__main__":
    for name in sys.argv[1:] or OPS:
        for framework in backends.FRAMEWORKS:
            sweep, bare = times(name, framework)
            print(f"{name} in {framework}: {sweep / bare:.2f} ({sweep:.2f} s and {bare:.2f} s)", flush=True)
