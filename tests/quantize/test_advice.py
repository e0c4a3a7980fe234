"""The recommendation says where its model is, or how to get it."""

import pytest

from infersweep.advice.models import best_plan
from infersweep.studies.quantize.rows import QuantizeRow


def row(plan, weight_bytes, kl, **others):
    sizes = {"dense_bytes": 200 * 10**6, "weight_bytes": weight_bytes * 10**6, "shares": {"int8wo": 1}}
    quality = {"max_kl": 0.03, "kl": kl, "kl_low": kl / 2, "kl_high": kl * 2}
    return QuantizeRow.model_construct(name="a", plan=plan, **sizes, **quality, **others)


@pytest.mark.parametrize(
    ("mixed", "max_kl", "plan", "ending"),
    [
        (row("mixed", 80, 0.02, chosen="true", is_saved=True), 0.03, "mixed", "It is in quantize/a/model/."),
        (row("mixed", 80, 0.02, chosen="true"), 0.03, "mixed", "(0.01 to 0.04)."),
        (row("mixed", 80, 0.04), 0.03, "int8wo", "To save it, give the entry recipes: [int8wo]."),
        (row("mixed", 80, 0.04), 0.01, "int8wo", "give the entry recipes: [int8wo] and max_kl: 0.01."),
        (row("mixed", 80, 0.04), 0.05, "mixed", "To save it, give the entry max_kl: 0.05."),
    ],
)
def test_it_asks_only_for_settings_that_the_entry_lacks(mixed, max_kl, plan, ending):
    answer = best_plan([row("int8wo", 100, 0.006), mixed], max_kl)
    assert answer.answer == plan
    assert answer.finding.endswith(ending)
