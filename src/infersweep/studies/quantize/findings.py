"""Each entry's answer, in sentences."""

from collections.abc import Iterator, Sequence

from infersweep.outputs.files import slug
from infersweep.outputs.wording import listed
from infersweep.recipes.plans import MIXED
from infersweep.studies.quantize.rows import QuantizeRow

_MOST_REPEATED = 0.5


def answer(row: QuantizeRow) -> str:
    """For the mixed plan."""
    figures = f"{row.size_in_words} at a KL of {row.kl_in_words}"
    if set(row.shares) == {"baseline"}:
        gain = "smaller" if row.minimize == "bytes" else "faster"
        return f"Ship {row.name} unquantized: no recipe makes it {gain} within a KL of {row.max_kl:g}."
    if row.chosen == "true":
        speed = f", {_speed(row)}" if row.timed and row.minimize != "bytes" else ""
        doubt = " The interval reaches past that budget, and more text would narrow it." * (row.kl_high > row.max_kl)
        if row.repeated_share > _MOST_REPEATED:
            doubt += f" But {row.repeated_share:.0%} of that text repeats the rest, so give a more varied one."
        return f"Ship the mixed plan of {row.name}: {figures} on unseen text, within {row.max_kl:g}{speed}.{doubt}"
    if row.held_in_tuning:
        return (
            f"{row.name}'s plan held a KL of {row.max_kl:g} while it was tuned, but not on unseen text: {figures}. "
            "It is not saved. More text makes that less likely."
        )
    return f"No plan of {row.name} holds a KL of {row.max_kl:g}. The nearest is {figures}. Allow baseline too."


def findings(rows: Sequence[QuantizeRow]) -> Iterator[str]:
    """For one entry's good rows."""
    for row in (row for row in rows if row.plan == MIXED):
        yield answer(row)
        mix = listed([f"{share:.0%} {recipe}" for recipe, share in row.shares.items()])
        saved = f" It is saved in quantize/{slug(row.name)}/model/." if row.is_saved else ""
        speed = f" On torchao's eager kernels it is {_speed(row)}." if row.timed else ""
        yield f"{row.name}: its weights are {mix}.{saved}{speed} {row.note}".strip()
    if alone := [row for row in rows if row.plan not in (MIXED, "baseline")]:
        figures = "; ".join(f"{row.title} {row.size_in_words}, KL {row.kl:.2g}" for row in alone)
        yield f"{rows[0].name}, with one recipe throughout: {figures}."


def _speed(row: QuantizeRow) -> str:
    emulated = ", emulated" if row.speed_kind == "emulated" else ""
    return (
        f"{row.speedup:.2f}x ({row.speedup_low:.2f} to {row.speedup_high:.2f}{emulated}) as fast as {row.dtype} "
        f"for {row.timed}"
    )
