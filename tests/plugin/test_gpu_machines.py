"""A machine with GPUs, played by a script in place of `nvidia-smi`. The frameworks see no card."""

import os

import pytest

from jitconform.backends import gpus, variables

TWO_CARDS = "#!/bin/sh\necho 'GPU-aa, NVIDIA A100, 550.54'\necho 'GPU-bb, NVIDIA A100, 550.54'\n"
SUITE = """
    import os
    import jitconform as jc

    @jc.behaviour(frameworks=["jax"])
    def shares(backend):
        backend.observe(os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] + " " + os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def script(text):
        (tmp_path / "nvidia-smi").write_text(text)
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpus.cards.cache_clear()
    yield script
    gpus.cards.cache_clear()


@pytest.mark.parametrize(
    ("visible", "ids"),
    [(None, "GPU-aa GPU-bb"), ("1", "1"), ("GPU-bb, 0", "GPU-bb 0"), ("", ""), ("-1", ""), ("1,-1,0", "1"), ("2", "")],
)
def test_the_cards_are_those_that_cuda_would_show(install, monkeypatch, visible, ids):
    install(TWO_CARDS)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert list(gpus.cards().ids) == ids.split()


@pytest.mark.parametrize("script", ["echo 'NVIDIA-SMI has failed'; exit 9", "echo 'No devices were found'"])
def test_a_driver_without_cards(install, script):
    install(f"#!/bin/sh\n{script}\n")
    assert gpus.cards() == gpus.Cards()


def with_capabilities(listing):
    return f"#!/bin/sh\ncase $1 in *compute_cap) echo '{listing}'; exit; esac\n{TWO_CARDS}"


@pytest.mark.parametrize(
    ("visible", "order", "expected"),
    [
        ("GPU-bb", "", False),
        ("GPU-b", "", False),
        ("GPU-bb,GPU-aa", "", True),
        ("1", "PCI_BUS_ID", False),
        ("0", "PCI_BUS_ID", True),
        ("1", "", True),
        ("MIG-cc", "", True),
    ],
)
def test_only_the_visible_cards_count_for_tf32(install, monkeypatch, visible, order, expected):
    install(with_capabilities("GPU-aa, 9.0\nGPU-bb, 7.5"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("CUDA_DEVICE_ORDER", order)
    assert gpus.has_tf32.__wrapped__("gpu") == expected


@pytest.mark.parametrize(("listing", "expected"), [("GPU-aa, 7.5", False), ("", True)])
def test_a_card_has_tf32_unless_it_is_known_to_be_older(install, listing, expected):
    install(with_capabilities(listing))
    assert gpus.has_tf32.__wrapped__("gpu") == expected


def test_workers_spread_over_the_cards_and_still_see_all(install):
    install(TWO_CARDS)
    visible = [variables.for_worker(["gpu"], worker)["CUDA_VISIBLE_DEVICES"] for worker in range(3)]
    assert visible == ["GPU-aa,GPU-bb", "GPU-bb,GPU-aa", "GPU-aa,GPU-bb"]


def test_a_card_is_used_by_default_and_skipped_by_a_framework_that_cannot_see_it(install, project):
    install(TWO_CARDS)
    run = project({"test_it.py": SUITE}).run("pytest --jit-json=r.json", CUDA_VISIBLE_DEVICES="GPU-aa")
    assert {name: (r["outcome"], r["observed"] or r["message"]) for name, r in run.results.items()} == {
        "shares[jax-cpu]": ("conforms", "false true"),
        "shares[jax-gpu]": ("skipped", "JAX sees no GPU"),
    }
    assert (run.status, run.document["environment"]["gpu"]) == (0, "NVIDIA A100, driver 550.54")


def test_asking_for_an_absent_gpu_is_an_error(project):
    run = project({"test_it.py": SUITE}).run("pytest --jit-device=gpu --jit-json=r.json")
    assert run.says_only("jitconform cannot run: JAX sees no GPU")
    assert run.outcomes == {"shares[jax-gpu]": "not-run"}
