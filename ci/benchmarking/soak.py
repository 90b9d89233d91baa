"""Makes many compiles in one run. Exits 1 unless every item conforms and the worker stays level and under 2 GB."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from jitconform.reports import results_file

from .measuring import measure

EACH = 10
# Every function differs, so that no cache can serve it. TensorFlow's have a kernel, whose memory maps it never frees.
# JAX's have none, which halves their cost.
SUITE = """
import pytest
import jitconform as jc

@jc.behaviour(devices=["cpu"])
@pytest.mark.parametrize("first", range(0, {count}, {each}))
def compiles(backend, first):
    one = backend.array(1)
    for n in range(first, first + {each}):
        if backend.name == "tf":
            assert backend.numpy(backend.jit(lambda x: x + n, autograph=False)(one)) == 1 + n
        else:
            assert backend.numpy(backend.jit(lambda x: n)(one)) == n
"""


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/soak", description=__doc__)
    parser.add_argument("--compiles", type=int, default=25_000, help="half of them in each framework")
    items = max(parser.parse_args().compiles // EACH // 2, 1)
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "test_soak.py").write_text(SUITE.format(count=items * EACH, each=EACH))
        run = measure([sys.executable, "-m", "pytest", "-q", "--jit-json=results.json"], folder, watch=True)
        outcomes = Counter(str(result.outcome) for result in results_file.read(folder / "results.json").results)

    print(f"{2 * items * EACH:,} compiles in {2 * items:,} items: {dict(outcomes)}")
    print(f"{run.workers} workers, {run.cpu:,.0f} s of CPU\n")
    print("| Fifth of the run | Runner's peak, GB | Its memory maps | pytest, GB |\n|---|---|---|---|")
    peaks = run.peaks(5)
    for number, peak in enumerate(peaks, 1):
        print(f"| {number} | {peak.runner_bytes / 1e9:.2f} | {peak.maps:,} | {peak.pytest_bytes / 1e9:.2f} |")
    return int(outcomes != {"conforms": 2 * items} or max(peak.runner_bytes for peak in peaks) >= 2e9)


if __name__ == "__main__":
    sys.exit(main())
