"""Runs and layers. A letter is an op."""

import random
import re

import numpy as np
import pytest
from dumps import layout, op, ops, signpost

from infersweep.errors import InputError
from infersweep.studies.opdumps.repeats import OpSequence

L = "abcdefghij"


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("abc", (0, 3, 1, 0)),
        ("H" + 2 * L, (1, 10, 2, 0)),
        ("H" + 3 * "abcde" + "T", (1, 5, 3, 1)),
        ("H" + 4 * "abcde" + "T", (1, 5, 4, 1)),
        ("H" + 3 * f"X{L}{L}Y" + "T", (1, 22, 3, 1)),
        (20 * "z" + 3 * "abcdefghijkl" + "T", (20, 12, 3, 1)),
        ("abcdefgg", (0, 8, 1, 0)),
        (f"H{4 * L}X{4 * L}T", (1, 10, 8, 1)),
    ],
)
def test_layers_are_found_without_hints(of, names, expected):
    analysis = of(ops(names))
    assert (len(analysis.structure.runs.starts), layout(analysis)) == (1, expected)
    assert ("Nothing repeats" in " ".join(analysis.notes())) == (expected[2] == 1)


def test_an_ambiguous_boundary_is_reported_and_can_be_chosen(of):
    rows = ops(f"Hj{L}{L}{L}T")
    assert "the head has 1 to 2 ops" in " ".join(of(rows).notes())
    assert layout(of(rows, head_ops=2)) == (2, 10, 3, 1)


def test_a_first_layer_with_an_extra_op_is_still_the_first_layer(of):
    analysis = of(ops(f"HabcdeXfghij{L}{L}{L}T"))
    assert (layout(analysis), analysis.structure.layers.first_layer_ops) == ((1, 10, 4, 1), 11)
    assert layout(of(ops(f"HabcdeXfghij{L}{L}{L}T"), num_layers=4, head_ops=1)) == (1, 10, 4, 1)


def test_a_few_edited_layers_do_not_break_the_rest(of):
    layers = [L, L, L.replace("c", ""), L, L.replace("f", "fX"), L, L, L.replace("h", "")]
    analysis = of(ops(f"H{''.join(layers)}T"), full_layers=8)
    assert layout(analysis) == (1, 10, 8, 1)
    assert "3 of the 8 layers differ from the others by a few ops: 2, 4, 7." in analysis.notes()
    assert analysis.projection.latency_ms == pytest.approx(81 * 100 / 1e6)


def test_a_loop_that_takes_little_time_is_no_stack_of_layers_and_gives_no_projection(of):
    rows = [op("H", 9000), *ops("abcde" * 4), op("T")]
    assert (layout(of(rows)), of(rows, full_layers=48).projection) == ((0, 22, 1, 0), None)
    assert "4 blocks of 5 ops take only 18% of the time" in " ".join(of(rows).notes())
    assert of(rows, num_layers=4, full_layers=48).projection.latency_ms == pytest.approx((9100 + 48 * 500) / 1e6)


def test_two_runs_that_differ_are_not_projected_as_one_deep_model(of):
    layer = "abcdefghijklmnopqrstuvwx"
    run = f"H{4 * layer}T"
    assert of(ops(run + run[:30] + run[31:]), full_layers=32).projection is None


def test_a_capture_pass_is_no_run(of):
    def run(first_call, **cells):
        return [op(name, call=1024 * (first_call + number), **cells) for number, name in enumerate("abc")]

    analysis = of([*run(1), *run(4, ns=""), *run(4, trace=0, replay=1)])
    assert (analysis.structure.stages(), analysis.invalid_ops) == (["warm-up", "replay"], 0)


def test_one_layer_cannot_be_inferred_and_can_be_marked(of):
    assert "nothing shows where it starts" in " ".join(of(ops(f"H{L}T"), num_layers=1).notes())
    assert layout(of(ops(f"H{L}TU"), num_layers=1, head_ops=1, tail_ops=2)) == (1, 10, 1, 2)


def test_num_layers_settles_whether_bare_blocks_are_runs_or_layers(of):
    assert layout(of(ops(3 * L), num_layers=3)) == (0, 10, 3, 0)


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (2 * L + "klmnopqrstuv", {"num_layers": 3}, "num_layers is 3, but .* 2 layers of 10"),
        (f"H{L}{L}{L}T", {"num_layers": 2}, "num_layers is 2, but .* 3 layers of 10"),
        (f"H{L}{L}{L}T", {"num_layers": 1}, "num_layers is 1"),
        (f"H{L}{L}{L}T", {"head_ops": 25}, "head_ops is 25, but .* start after 1 to 1"),
        ("abcdefgg", {"num_runs": 2}, "hold 1 run"),
        (f"H{L}{L}T", {"num_runs": 2}, "hold 1 run"),
        (2 * f"H{L}{L}{L}T", {"num_runs": 3}, "hold 2 runs"),
    ],
)
def test_a_hint_that_the_dump_contradicts_is_an_error(of, names, keys, message):
    with pytest.raises(InputError, match=message):
        of(ops(names), **keys)


@pytest.mark.parametrize(
    ("names", "starts", "note"),
    [
        ("abcabcZ", [0, 3], "1 ops lie outside"),
        ("abcSabc", [0, 4], "1 ops lie outside"),
        (3 * "abc", [0, 3, 6], "there are 3 runs"),
        ("H" + 4 * "abc", [1, 7], "ambiguous.*Trace ids or signposts"),
    ],
)
def test_two_runs_are_placed_as_told(of, names, starts, note):
    analysis = of(ops(names), num_runs=2)
    assert analysis.structure.runs.starts == starts
    assert re.search(note, " ".join(analysis.notes()))


def test_signposts_and_trace_ids_settle_what_repetition_cannot(of):
    run = [signpost("start"), *ops("abcabc"), signpost("stop")]
    marked = of([op("H"), *run, *run]).structure.runs
    replays = [row for replay in (1, 2, 3) for row in ops("abc", trace=0, replay=replay)]
    traced = of([*ops("Habc"), *replays]).structure.runs
    assert (marked.starts, marked.found_by) == ([1, 7], "signposts")
    assert (traced.starts, traced.found_by) == ([1, 4, 7, 10], "trace ids")


def test_signposts_around_layers_are_not_runs(of):
    analysis = of([op("H"), *[signpost("decoder layer"), *ops(L)] * 4, op("T")])
    assert layout(analysis) == (1, 10, 4, 1)


def test_the_whole_dump_counts_unless_signposts_are_named(of):
    rows = [op("a"), signpost("start"), *ops("bc"), signpost("stop"), op("d"), signpost("start")]
    assert len(of(rows).ops) == 4
    assert of(rows, start_signpost="start", end_signpost="stop").ops.name.tolist() == ["b", "c"]
    assert len(of(rows, start_signpost="start", end_signpost="start").ops) == 3
    with pytest.raises(InputError, match=r"'strat'\. Did you mean 'start'\? Valid: start, stop"):
        of(rows, start_signpost="strat")


@pytest.mark.parametrize("seed", range(60))
def test_planted_runs_and_layers_are_recovered_from_chips_that_lose_rows(of, seed):
    rng = random.Random(seed)
    layer = ["Norm", *rng.choices("abcdefg", k=rng.randint(6, 40)), "Add"]
    head, tail = ["Embed"] * rng.randint(1, 5), ["Head", *rng.choices("abcdefg", k=rng.randint(0, 4)), "Sample"]
    layers, runs, chips = rng.randint(3, 12), rng.randint(1, 4), rng.choice([1, 2, 8])
    style = rng.choice(["repetition", "traced", "signposts", "apart"])
    model, rows, number = head + layer * layers + tail, [], 0
    for run in range(runs):
        traced = {"trace": 0, "replay": run} if style == "traced" and run else {}
        setup = [f"Setup{run}"] * rng.randint(0, 3) if style == "apart" or not run else []
        number = 10_000 if traced else number
        for index, name in enumerate(setup + model):
            number += 1
            rows += [signpost("start")] if style == "signposts" and index == len(setup) else []
            devices = rng.sample(range(chips), chips)[: chips - (chips > 1 and rng.random() < 0.05)]
            rows += [op(name, device=device, call=1024 * number + device, **traced) for device in devices]
        if not run and runs == 1:
            head = setup + head
    analysis = of(rows)
    assert (len(analysis.structure.runs.starts), layout(analysis)) == (runs, (len(head), len(layer), layers, len(tail)))


@pytest.mark.parametrize("seed", range(20))
def test_the_repeats_are_those_that_brute_force_finds(seed):
    rng = random.Random(seed)
    codes = rng.choices(range(rng.randint(1, 3)), k=rng.randint(1, 70))
    expected = {}
    for period in range(len(codes) // 2, 0, -1):
        matches = "".join("01"[a == b] for a, b in zip(codes, codes[period:], strict=False))
        expected |= {(each.start(), each.end() + period): period for each in re.finditer(f"1{{{period},}}", matches)}
    assert {(each.start, each.end): each.period for each in OpSequence(np.array(codes)).repeats} == expected


def test_plain_signposts_around_layers_between_a_head_and_a_tail_are_not_runs(of):
    rows = [op("H"), *[signpost("start"), *ops(L), signpost("stop")] * 4, op("T")]
    assert layout(of(rows)) == layout(of(rows, num_layers=4)) == (1, 10, 4, 1)


def test_a_step_of_two_traces_is_one_run(of):
    steps = [[*ops(f"H{3 * L}", trace=0, replay=replay), *ops("TU", trace=1, replay=replay)] for replay in (1, 2)]
    rows = [*ops(f"H{3 * L}TU"), *steps[0], *steps[1]]
    assert (of(rows).structure.runs.starts, layout(of(rows))) == ([0, 33, 66], (1, 10, 3, 2))
    with pytest.raises(InputError, match="trace ids show 3 runs"):
        of(rows, num_runs=1)


def test_a_run_that_lost_a_row_is_pointed_out_and_gives_no_projection(of):
    run = f"H{6 * L}T"
    analysis = of(ops(run + run[:35] + run[36:]), full_layers=32)
    assert "Of 2 runs, 1 left out" in " ".join(analysis.notes())
    assert analysis.projection is None
