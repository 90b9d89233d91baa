"""The fixed list of cells. As a pytest plugin, it narrows the suite `ops` to them."""

import os

import pytest

OPS = """
    abs acos acosh add argmax argsort asin asinh atan atan2 atanh broadcast_to ceil clamp concat conv2d cos cosh
    cumulative_prod cumulative_sum diagonal digamma divide dynamic_slice elu equal erf erfc exp expm1 flip floor
    floor_divide gather_nd gelu getitem greater index_add index_update isfinite isnan leaky_relu less lgamma log log1p
    log_sigmoid logsumexp matmul max max_pool maximum mean min minimum multiply negative pad permute_dims pow prod
    reciprocal relu remainder reshape roll round rsqrt segment_sum sigmoid sign silu sin sinh softplus sort split sqrt
    square stack subtract sum take tan tanh tile top_k tril variance where
"""
DTYPES = ("float16", "bfloat16", "float32", "float64")
EVERY, REPEATS = "BENCHMARK_EVERY", "BENCHMARK_REPEATS"


def names(every: int = 1) -> list[str]:
    ops = OPS.split()[::every]
    return [f"{op}[values-{framework}-cpu-{dtype}]" for op in ops for dtype in DTYPES for framework in ("tf", "jax")]


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    found = {item.name: item for item in items}
    items[:] = [found[name] for name in names(int(os.environ[EVERY]))] * int(os.environ.get(REPEATS, 1))
