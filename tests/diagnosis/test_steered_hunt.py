"""Exact programs: their recipes, their batches, and the rewrites that steer them."""

from collections import Counter
from dataclasses import replace
from itertools import chain, islice, repeat

import numpy as np
import pytest

from jitconform.diagnosis import cause as causes
from jitconform.diagnosis import hlo
from jitconform.diagnosis.cause import Cause
from jitconform.diagnosis.hunt import case_file, hunter
from jitconform.diagnosis.hunt.builder import Generated
from jitconform.diagnosis.hunt.findings import Finding, Knowledge
from jitconform.diagnosis.hunt.seeds import generated_from
from jitconform.diagnosis.hunt.steered import batches, chains, recipes
from jitconform.diagnosis.hunt.steered import exact as exactly
from jitconform.diagnosis.hunt.steered.batches import Screened
from jitconform.diagnosis.hunt.steered.corpus import Corpus
from jitconform.diagnosis.hunt.steered.rewrites import Rewrite
from jitconform.diagnosis.hunt.steered.variants import VARIANTS, Variant
from jitconform.diagnosis.reproducer import Reproducer
from jitconform.ledger import by_op
from jitconform.model.arguments import Arguments
from jitconform.model.depth import Depth
from jitconform.model.faults import Blame, Kind
from jitconform.model.result import Outcome, Result, divergence
from jitconform.oracle.evaluation import values_of
from jitconform.program.recorder import record
from jitconform.worker.pool import WorkerPool

DRAWN = Corpus(0).batch(200)
WRONG = divergence(Kind.INACCURATE, "wrong", Blame.COMPILATION)


@pytest.fixture(scope="module")
def exact():
    built = ((recipe, recipes.built(recipe)) for recipe in DRAWN)
    return {recipe: each for recipe, each in built if exactly.of(each)}


@pytest.fixture(scope="module")
def pool():
    with WorkerPool(["tf", "jax"]) as pool:
        yield pool


def written_out(function, *arrays):
    program = record(function, Arguments.of(arrays, {}))
    return Generated(program, {f"x{n}": array for n, array in enumerate(arrays, 1)})


def test_most_recipes_are_exact_and_they_have_the_ops_that_compilers_rewrite(exact):
    ops = Counter(op for each in exact.values() for op in each.program.ops)
    assert len(exact) > 0.8 * len(DRAWN)
    assert all(ops[op] for op in ("while_loop", "dynamic_update_slice", "pad", "conv2d", "einsum", "take", "concat"))
    assert {each.only_in for each in exact.values()} == {None, "jax"}


def test_a_recipe_gives_the_same_program_again(exact):
    for recipe, first in list(exact.items())[:30]:
        one, other = (Reproducer.portable(e.program, e.arrays, "jax") for e in (first, generated_from(recipe)))
        assert one.fingerprint == other.fingerprint


def test_a_program_that_may_round_is_not_exact():
    def square(xp, x):
        return x * x

    assert exactly.of(written_out(square, np.float16([3, -5]))).right[0].tolist() == [9, 25]
    assert exactly.of(written_out(square, np.float16([3, 51]))) is None
    assert exactly.of(written_out(square, np.float32([0.5]))) is None


def test_a_case_file_declares_an_exact_program_with_all_of_its_results(exact):
    for recipe, each in list(exact.items())[:80]:
        finding = Finding(recipe, Reproducer.portable(each.program, each.arrays, "jax"), WRONG)
        exec(text := case_file.text(finding), scope := {})
        (case,) = scope[case_file.name(finding)].cases("found", Depth.DEFAULT)
        got = values_of(record(case.function, case.arguments), case.arguments.arrays)
        assert all(np.array_equal(a, b) for a, b in zip(got, exactly.of(each).right, strict=True)), recipe
        assert f"--replay {'.'.join(map(str, recipe))}\n" in text


def screened_with(programs, framework, dumps, spoiled=None):
    """In a worker, screen these programs. The results that are expected of the one numbered `spoiled` are wrong."""
    made = [exactly.of(each) for each in programs]
    recipes.built = lambda recipe: programs[recipe[0]]
    if spoiled is not None:
        made[spoiled] = replace(made[spoiled], right=[array + 1 for array in made[spoiled].right])
    exactly.of = lambda program: next(each for each in made if each.generated is program)
    return batches.screen([(number, 0) for number in range(len(programs))], framework, dumps)


@pytest.mark.parametrize("framework", ["tf", "jax"])
def test_a_batch_tells_which_program_is_wrong_and_which_was_rewritten(pool, framework):
    x, dumps = np.arange(12, dtype=np.float32).reshape(3, 4), pool.path()
    programs = [written_out(lambda xp, x: x + x, x), written_out(lambda xp, x: xp.flip(xp.flip(x, 0), 0) * x, x)]
    flags = hlo.dump_flags(dumps, with_metadata=True)
    added, flipped = pool.once(screened_with, programs, framework, dumps, 0, flags=flags)
    assert (added.is_right, flipped.is_right) == (False, True)
    assert Rewrite("algsimp", "removes reverse(reverse)") in flipped.rewrites - added.rewrites


@pytest.mark.parametrize(
    ("framework", "variant", "by"),
    [
        ("jax", Variant(is_folded=True), "constant_folding"),
        ("jax", Variant(sharded=0), "shardy-xla"),
        ("jax", Variant(is_differentiated=True, sharded=0), "shardy-xla"),
        ("tf", Variant(is_differentiated=True), "algsimp"),
        ("tf", Variant(is_selected=True), "dynamic_padder"),
    ],
)
def test_a_variant_reaches_its_pass_and_a_wrong_result_shows(pool, framework, variant, by):
    drawn = map(recipes.built, Corpus(0, [("binary", "reduced")]).batch(300, variant))
    plain = (each for each in drawn if set(each.program.ops) - {"add", "compress"} == {"multiply", "sum"})
    programs = list(islice(filter(exactly.of, (each for each in plain if each.runs_in(framework))), 2))
    dumps = pool.path()
    right, spoiled = pool.once(
        screened_with, programs, framework, dumps, 1, flags=hlo.dump_flags(dumps, with_metadata=True)
    )
    assert (right.is_right, spoiled.is_right) == (True, False)
    assert Rewrite(by) in right.rewrites


def test_a_gradient_is_exact_only_without_a_tie():
    def gradient(*values):
        return exactly.of(replace(written_out(lambda xp, x: xp.max(x), np.float32(values)), mode="reverse"))

    apart = gradient(1, 5, 2)
    assert apart.right[0].tolist() == [0, apart.arguments.arrays[-1], 0] and gradient(5, 5, 2) is None


def test_the_large_variant_has_large_inputs():
    sizes = [recipes.built(recipe).arrays["x1"].size for recipe in Corpus(0).batch(20, Variant(is_large=True))]
    assert np.median(sizes) > 3000


def test_the_corpus_mutates_the_program_that_set_off_a_rare_rewrite():
    common, rare, corpus = Rewrite("algsimp", "removes add"), Rewrite("algsimp", "removes pad"), Corpus(0)
    corpus.note(Screened(recipe, True, frozenset([common])) for recipe in DRAWN[2:])
    corpus.note([Screened(DRAWN[0], True, frozenset([rare])), Screened(DRAWN[1], False, frozenset([Rewrite("x")]))])
    inputs = Counter(recipe[0] for recipe in corpus.batch(60))
    assert inputs[DRAWN[0][0]] > 15 and not inputs[DRAWN[1][0]] and corpus.rewrites == [common, rare]


def test_programs_start_from_a_known_miscompile_only_if_the_ledger_has_it():
    of_passes = chains.for_ledger(())
    assert chains.for_ledger(["xla-window-of-window-clamps-once", "other"]) == [*of_passes, ("window", "window")]
    assert all(by_op.named(name).severity == "critical" for name in chains._OF_KNOWN_MISCOMPILES)
    every = chains.for_ledger(chains._OF_KNOWN_MISCOMPILES)
    assert {move for chain in every for move in chain} <= set(recipes._MOVES)


def test_a_chain_makes_its_ops_meet_more_often_than_chance_does():
    def windows_of_windows(corpus):
        programs = (recipes.built(recipe).program for recipe in corpus.batch(40))
        return sum(sum(step.name == "dynamic_slice" for step in each.steps) > 1 for each in programs)

    assert windows_of_windows(Corpus(0, [("window", "window")])) > 15 > 3 > windows_of_windows(Corpus(0))


def steps_around(chain):
    return [recipes.built(recipe).program.steps for recipe in Corpus(0, [chain]).batch(60)]


def test_a_read_and_a_write_can_share_their_index():
    def is_shared(steps):
        read = {step.operands[1] for step in steps if step.name == "dynamic_slice"}
        return any(step.operands[1] in read for step in steps if step.name == "dynamic_update_slice")

    assert (
        sum(map(is_shared, steps_around(("edited",)))) > 15 > sum(map(is_shared, steps_around(("window", "updated"))))
    )


def test_a_pad_meets_a_pool_with_no_reshape_between_them():
    def meet(steps):
        padded = {step.results[0] for step in steps if "pad" in step.name}
        return any(step.operands[0] in padded for step in steps if "pool" in step.name)

    (chain,) = (each for each in chains.for_ledger(()) if each[-2:] == ("padded", "pooled"))
    assert sum(map(meet, steps_around(chain))) > 20 > sum(map(meet, steps_around(chain[-2:])))


def test_a_narrow_index_meets_an_axis_that_is_too_long_for_it():
    windows = (step for steps in steps_around(("window",)) for step in steps if step.name == "dynamic_slice")
    assert any(step.operands[0].shape[0] > 128 and step.operands[1].dtype.itemsize == 1 for step in windows)


class PlantedCompiler:
    """A batch with `conv2d` crashes it. It is wrong about `concat`, and about `take` only in a batch."""

    seconds = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def call(self, function, argument, *_, timeout=None):
        if function is generated_from:
            return generated_from(argument)
        if function is not batches.screen:
            return self.alone(argument.program.ops)
        ops = {recipe: recipes.built(recipe).program.ops for recipe in argument}
        if any("conv2d" in each for each in ops.values()):
            return self.alone(["conv2d"])
        return [Screened(recipe, not {"concat", "take"} & set(each)) for recipe, each in ops.items()]

    def alone(self, ops):
        if "conv2d" in ops:
            return Result(Outcome.CRASHED, "SIGABRT", error="SIGABRT")
        return WRONG if "concat" in ops else Result(Outcome.CONFORMS)


def test_a_crash_loses_no_other_program_of_its_batch_and_each_find_is_confirmed_alone(pool, monkeypatch):
    monkeypatch.setattr(causes, "find", lambda *_, **__: Cause(passes=("planted",)))
    monkeypatch.setattr(hunter, "Worker", lambda *_: PlantedCompiler())
    monkeypatch.setattr(hunter, "VARIANTS", VARIANTS[:1])
    hunt = hunter.Hunter(pool, ["jax"], Knowledge(), Corpus(0))
    hunt.steer(PlantedCompiler(), "jax", chain(repeat(True, 3), [False]).__next__)
    outcomes = {(group.example.program.ops[-1], group.example.result.outcome) for group in hunt.groups}
    assert hunt.exact + hunt.programs == 72 and hunt.exact > 36
    assert {("conv2d", "crashed"), ("concat", "diverges")} <= outcomes
    assert hunt.mishaps and all("take" in recipes.built(recipe).program.ops for recipe in hunt.mishaps)


def test_a_slip_of_the_harness_in_a_batch_costs_only_its_own_program(pool, monkeypatch):
    class Slipping(PlantedCompiler):
        def call(self, function, batch, *_, timeout=None):
            if any("pad" in recipes.built(recipe).program.ops for recipe in batch):
                raise RuntimeError("in a worker:\nValueError: planted")
            return [Screened(recipe, True) for recipe in batch]

    monkeypatch.setattr(hunter, "Worker", lambda *_: Slipping())
    hunt = hunter.Hunter(pool, ["jax"], Knowledge(), Corpus(0))
    hunt.steer(PlantedCompiler(), "jax", iter([True, False]).__next__)
    assert hunt.has_slipped and set(hunt.mishaps.values()) == {"ValueError: planted"}
    assert all("pad" in recipes.built(recipe).program.ops for recipe in hunt.mishaps)
    assert hunt.exact + len(hunt.mishaps) == 24 and hunt.exact


@pytest.mark.parametrize(("failing_run", "limit"), [(0.2, 10), (25, 250)])
def test_an_experiment_that_hangs_cures_nothing_and_gets_a_short_limit(tmp_path, monkeypatch, failing_run, limit):
    limits = []

    class Hanging:
        def path(self):
            (tmp_path / "module_0000.f.0000.outer.after_algsimp.before_dce.txt").write_text("")
            return tmp_path

        def once(self, *_, flags, timeout=None):
            limits.append(timeout)
            return Result(Outcome.TIMED_OUT)

    monkeypatch.setattr(causes, "monotonic", iter([0, failing_run]).__next__)
    each = written_out(lambda xp, x: x + x, np.float32([1]))
    cause = causes.find(Hanging(), Reproducer.portable(each.program, each.arrays, "jax"), WRONG)
    assert not (cause.passes or cause.flag) and limits[0] is None and set(limits[1:]) == {limit}
