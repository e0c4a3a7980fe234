import itertools
import random

import pytest

from infersweep.records.record import Metric
from infersweep.studies.handover import MatmulRow
from infersweep.studies.quantize import solver
from infersweep.studies.quantize.solver import Option, cost_of, score_of
from infersweep.studies.quantize.timings import timings_for
from infersweep.studies.quantize.tuning import tune


def random_menu(seed, units=7):
    """Sizes repeat, as a model's do, and scores span several powers of ten."""
    chance = random.Random(seed)
    sizes = [(chance.choice([331_776, 884_736, 28_311_552]), 10 ** chance.uniform(-7, -3)) for _ in range(units)]
    return [
        [
            Option("dense", 2 * size, 0),
            Option("int8", size, score),
            Option("int4", 0.58 * size, score * chance.uniform(20, 200)),
        ]
        for size, score in sizes
    ]


@pytest.mark.parametrize("seed", range(20))
def test_the_plan_is_the_best_that_brute_force_finds(seed):
    menu = random_menu(seed)
    budget = random.Random(seed).uniform(0.001, 0.9) * sum(own[-1].score for own in menu)
    within = (choice for choice in itertools.product(*menu) if score_of(choice) <= budget)
    assert solver.cheapest(menu, budget) == min(within, key=lambda choice: (round(cost_of(choice)), score_of(choice)))


def test_every_point_of_the_front_is_the_cheapest_for_its_score():
    menu = random_menu(0)
    for choice in solver.front(menu):
        assert cost_of(choice) == pytest.approx(cost_of(solver.cheapest(menu, score_of(choice) * (1 + 1e-6))))


@pytest.mark.parametrize("underestimate", [0.5, 1, 1.5, 10])
def test_tuning_holds_the_budget_however_far_the_scores_are_from_the_kl(underestimate):
    menu = random_menu(1, units=60)
    best, trials = tune(menu, 0.01, lambda choice: Metric(value=underestimate * score_of(choice), unit="nats"))
    assert 0.009 < best.kl.value <= 0.01
    assert len(trials) <= 3


def test_a_budget_that_nothing_meets_gives_the_nearest_plan():
    menu = [own[1:] for own in random_menu(2)]
    best, _ = tune(menu, 1e-9, lambda choice: Metric(value=score_of(choice), unit="nats"))
    assert ({option.recipe for option in best.choice}, best.holds(1e-9)) == ({"int8"}, False)


def test_only_measured_timings_of_this_device_and_of_one_mode_count():
    usual = {"name": "a", "shape_name": "", "m": 1, "n": 8, "k": 16, "kind": "measured", "mode": "inference"}
    usual |= {"model_type": "linear", "device_name": "L4", "dtype": "bfloat16", "execution": "eager", "baseline_ms": 6}
    others = ({"kind": "emulated"}, {"device_name": "H100"}, {"dtype": "float16"}, {"execution": "compiled"}, {"m": 64})
    rows = [MatmulRow(**usual, quantization=name, speedup=speedup) for name, speedup in (("int8wo", 2), ("nf4", 0.5))]
    rows += [MatmulRow(**usual | own, quantization="int4wo-32", speedup=9) for own in others]
    decode, prefill = (timings_for(rows, [(8, 16)], is_prefill, "L4", "bfloat16") for is_prefill in (False, True))
    assert {recipe: ms for (_, recipe), ms in decode.times_ms.items()} == {"int8wo": 3, "nf4": 12, "baseline": 6}
    assert (prefill.rows, prefill.times_ms[(8, 16), "int4wo-32"]) == (64, pytest.approx(6 / 9))
