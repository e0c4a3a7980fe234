"""One recommendation for a whole model, within a budget of KL."""

from collections.abc import Sequence
from functools import partial

from infersweep.advice.answers import Answer
from infersweep.outputs.files import slug
from infersweep.recipes.plans import MIXED
from infersweep.studies.handover import GenerateRow
from infersweep.studies.quantize.rows import QuantizeRow


def best_plan(rows: Sequence[QuantizeRow], max_kl: float) -> Answer:
    """Among one entry's good rows, by what that entry minimizes."""
    first, mixed = rows[0], rows[-1]
    answer = partial(Answer, study="quantize", name=first.name, question="model", kind="measured")
    assumptions = f"KL is measured on {first.test_tokens:,} tokens that the search did not see."
    if max_kl != first.max_kl:
        assumptions += f" The mix was searched for {first.max_kl:g}: set the entry's max_kl for a closer one."
    if not (within := [row for row in rows if row.kl <= max_kl]):
        nearest = min(rows, key=lambda row: row.kl)
        finding = (
            f"{first.name}: no plan holds a KL of {max_kl:g}. The nearest is {nearest.plan}: {nearest.kl_in_words}."
        )
        return answer(answer="none", finding=finding, assumptions=assumptions)
    best = min(within, key=lambda row: (mixed.products_ms.get(row.plan, float("inf")), row.weight_bytes, row.kl))
    finding = (
        f"{first.name}: within a KL of {max_kl:g}, ship the {best.plan} plan, {best.size_in_words} at "
        f"{best.kl_in_words}.{_where_to_get(best, max_kl)}"
    )
    return answer(answer=best.plan, low=best.kl_low, high=best.kl_high, finding=finding, assumptions=assumptions)


def _where_to_get(best: QuantizeRow, max_kl: float) -> str:
    if best.is_saved:
        return f" It is in quantize/{slug(best.name)}/model/."
    if set(best.shares) == {"baseline"} or best.chosen == "true":
        return ""
    settings = [] if best.plan == MIXED else [f"recipes: [{best.plan}]"]
    if max_kl != best.max_kl:
        settings.append(f"max_kl: {max_kl:g}")
    return (
        f" It is not saved. To save it, give the entry {' and '.join(settings)}." if settings else " It is not saved."
    )


def best_whole_recipe(rows: Sequence[GenerateRow], max_kl: float) -> Answer:
    """The one that decodes fastest. An emulated timing never wins."""
    answer = partial(Answer, study="generate", name=rows[0].name, question="model", kind="measured")
    if not (within := [row for row in rows if row.kind == "measured" and row.kl <= max_kl]):
        return answer(answer="none", finding=f"{rows[0].name}: no measured recipe holds a KL of {max_kl:g}.")
    fastest = max(within, key=lambda row: row.decode_tokens_per_s)
    tied = [row for row in within if row.decode_high_tokens_per_s >= fastest.decode_low_tokens_per_s]
    best = min(tied, key=lambda row: row.weight_bytes)
    finding = (
        f"{best.name}: {best.case} decodes fastest within a KL of {max_kl:g}: {best.decode_tokens_per_s:,.1f} tokens/s "
        f"({best.decode_low_tokens_per_s:,.1f} to {best.decode_high_tokens_per_s:,.1f}), at {best.kl:.2g}."
    )
    assumptions = "Of recipes whose speeds overlap, the smallest. A quantize entry can mix them."
    return answer(answer=best.case, low=best.kl_low, high=best.kl_high, finding=finding, assumptions=assumptions)
