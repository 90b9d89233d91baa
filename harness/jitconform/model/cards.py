"""The GPUs that XLA can compile for on a machine without a GPU.

The figures are from NVIDIA's data sheets and CUDA's guide.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Card:
    title: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    float32_units: int
    """This field and the next three are counted for one multiprocessor."""
    threads: int
    shared_kib: int
    block_shared_kib: int
    """The most shared memory that one block may ask for."""
    l2_mib: int
    memory_gib: int
    gigabytes_per_second: int
    gigahertz: float


CARDS = {
    "h100": Card("NVIDIA H100 SXM", (9, 0), 132, 128, 2048, 228, 227, 50, 80, 3350, 1.98),
    "a100": Card("NVIDIA A100 SXM 80GB", (8, 0), 108, 64, 2048, 164, 163, 40, 80, 2039, 1.41),
    "t4": Card("NVIDIA T4", (7, 5), 40, 64, 1024, 64, 64, 4, 16, 320, 1.59),
}
