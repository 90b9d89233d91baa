"""`--jit-depth` selects by the mark `jit_depth`."""

import pytest

MARKED = """
import pytest
import jitconform as jc

@pytest.mark.jit_depth("default")
@pytest.mark.jit_depth("full", dtypes={dtypes})
@jc.case(args=(jc.floats(2),), checks="values", frameworks="jax", devices="cpu", dtypes=("float32", "float64"))
def double(xp, x):
    return x * 2
"""


def collected(pytester, depth, dtypes=("float64",)):
    pytester.makepyfile(test_marked=MARKED.format(dtypes=dtypes))
    return pytester.runpytest_subprocess("-pno:hypothesispytest", "--collect-only", "-q", f"--jit-depth={depth}")


@pytest.mark.parametrize(("depth", "count"), [("smoke", 0), ("default", 1), ("full", 2)])
def test_a_mark_holds_a_case_or_some_of_its_dtypes_back(pytester, depth, count):
    assert str(collected(pytester, depth).stdout).count("::double[") == count


def test_a_misspelt_depth_or_dtype_is_refused(pytester):
    assert "unknown depth 'deep'; choose from smoke, default, full" in str(collected(pytester, "deep").stderr)
    assert "the mark jit_depth takes" in str(collected(pytester, "full", ["float46"]).stderr)
