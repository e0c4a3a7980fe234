"""A diff as findings, sentences and a table."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.outputs.tables import Row
from infersweep.outputs.wording import counted
from infersweep.studies.opdumps.diff import Change, Diff, Verdict
from infersweep.studies.opdumps.op_kinds import stem
from infersweep.studies.opdumps.samples import LONGEST_DEVICE_GAP_NS

_SHOWN = 25
_SHOWN_ALTERED = 5
_LISTED_LAYERS = 4
_UNLIKE_RUNS = 0.05


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The changes of ops that are alike, and changed alike."""

    op: str
    place: str
    shape: str
    verdict: Verdict
    old_ns: float
    new_ns: float
    differs: str

    @property
    def delta_ns(self) -> float:
        return self.new_ns - self.old_ns

    @property
    def what(self) -> str:
        return f"{self.op} {self.place}".strip()

    def in_words(self) -> str:
        how: str = self.verdict
        if self.verdict in ("slower", "faster") and self.old_ns:
            how = f"{abs(self.delta_ns) / self.old_ns:.0%} {self.verdict}"
        detail = f"Now {self.differs}." if self.differs else f"Shape: {self.shape}." if self.shape else ""
        return f"{self.what}: {how}. {detail}".strip()


def findings_of(diff: Diff) -> list[Finding]:
    """The largest first."""
    groups: defaultdict[object, list[Change]] = defaultdict(list)
    for change in (change for change in diff.changes if change.is_called):
        groups[change.name, change.verdict, change.shape, change.differs].append(change)
    return sorted((_finding(group, diff) for group in groups.values()), key=lambda each: -abs(each.delta_ns))


def _finding(changes: Sequence[Change], diff: Diff) -> Finding:
    layer_count = diff.old.layer_count
    first, sections = changes[0], dict.fromkeys(change.section for change in changes)
    layers = sorted({layer for change in changes for layer in change.layers})
    places = [_layers_in_words(layers, layer_count) if each == "layer" else f"the {each}" for each in sections]
    if first.verdict == "added" and diff.new.layer_count > layer_count:
        places = []  # The new layers have no place among the baseline's.
    name, _, number = first.op.rpartition("_")
    return Finding(
        op=f"{len(changes)} x {first.name}" if len(changes) > 1 else f"{stem(name)}_{number}",
        place=f"in {' and '.join(filter(None, places))}" if any(places) else "",
        shape=first.shape,
        verdict=first.verdict,
        old_ns=sum(change.old_ns for change in changes),
        new_ns=sum(change.new_ns for change in changes),
        differs=first.differs,
    )


def _layers_in_words(layers: Sequence[int], layer_count: int) -> str:
    if len(layers) == layer_count:
        return f"all {layer_count} layers" if layer_count > 1 else ""
    if len(layers) > _LISTED_LAYERS:
        return f"{len(layers)} of {layer_count} layers"
    return f"layer{'s' * (len(layers) > 1)} {', '.join(map(str, layers))}"


def verdict_in_words(diff: Diff) -> str:
    sentences = []
    if diff.has_more_host_ops:
        sentences.append(
            f"More ops of a run fall back to the host: {diff.new.host_ops:,} against {diff.old.host_ops:,}. Their time "
            "is not among the kernels', so this counts as slower."
        )
    if gaps_ns := diff.gaps_ns:
        most = f", most of all before {diff.op_with_most_added_gap()}" if gaps_ns[1] > gaps_ns[0] else ""
        sentences.append(f"The gaps between a replay's ops went from {_ms(gaps_ns[0])} to {_ms(gaps_ns[1])} ms{most}.")
    return " ".join([*sentences, _kernels_in_words(diff)])


def _kernels_in_words(diff: Diff) -> str:
    old_ns, net_ns = diff.old_ns, diff.net_ns
    figures = f"{_ms(old_ns)} to {_ms(old_ns + net_ns)} ms of kernels"
    margin = f"noise could explain {diff.noise_ns / old_ns:.1%}"
    if abs(net_ns) > diff.noise_ns:
        return f"A run is {abs(net_ns) / old_ns:.1%} {'slower' if net_ns > 0 else 'faster'}: {figures}, where {margin}."
    unchanged = f"{net_ns / old_ns:+.2%}, {figures}, where {margin}"
    if any(change.is_called for change in diff.changes):
        balance = "slower" if diff.is_slower else "no slower"
        return f"Some ops changed, and on balance they are {balance}. The whole run moves by {unchanged}."
    return f"The kernels are unchanged: {unchanged}."


def notes_on(diff: Diff) -> Iterator[str]:
    old, new = diff.old, diff.new
    if old.is_traced and new.is_traced and new.long_waits_ns > 2 * old.long_waits_ns + _UNLIKE_RUNS * diff.old_ns:
        yield (
            f"A replay's waits of over {LONGEST_DEVICE_GAP_NS / 1e3:.0f} us went from {_ms(old.long_waits_ns)} to "
            f"{_ms(new.long_waits_ns)} ms. They are taken for the host's, and are not counted."
        )
    if untimed := sum(max(1, len(change.layers)) for change in diff.changes if change.verdict == "untimed"):
        yield f"Left out for want of a valid time in one of the dumps: {counted(untimed, 'op')}."
    for title, side in (("baseline", old), ("new dump", new)):
        yield from (f"In the {title}: {doubt}" for doubt in side.doubts)
        totals_ns = side.kernel_ns[:, ~np.isnan(side.kernel_ns).any(axis=0)].sum(axis=1)
        if np.ptp(totals_ns) > _UNLIKE_RUNS * totals_ns.min() > 0:
            spread = np.ptp(totals_ns) / totals_ns.min()
            yield f"The {title}'s own runs differ by {spread:.0%}, which hides changes in single ops."
    if old.layer_count != new.layer_count and min(old.layer_count, new.layer_count) > 1:
        yield f"The baseline has {old.layer_count} layers and the new dump {new.layer_count}."
    if old.is_traced != new.is_traced:
        yield f"Only the {'baseline' if old.is_traced else 'new dump'} is traced, which can itself change kernel times."
    if not diff.noise.is_fitted:
        yield "There are too few samples to show the noise, so it is taken to be 2% and 150 ns."


def describe_diff(diff: Diff, findings: Sequence[Finding]) -> str:
    samples = [counted(len(side.kernel_ns), "replay" if side.is_traced else "run") for side in (diff.old, diff.new)]
    lines = [verdict_in_words(diff), f"The times are the means of {samples[0]} before and {samples[1]} after."]
    lines += (f"Note: {note}" for note in notes_on(diff))
    if findings:
        steps = [(each.delta_ns, each.in_words()) for each in findings[:_SHOWN]]
        if rest := findings[_SHOWN:]:
            steps.append((sum(each.delta_ns for each in rest), f"{len(rest):,} smaller findings, in diff.csv."))
        steps.append((diff.net_ns - sum(each.delta_ns for each in findings), "All other ops, each within its noise."))
        lines += ["", f"{'us':>12}", *(f"{ns / 1e3:+12,.1f}  {words}" for ns, words in steps)]
        lines.append(f"{diff.net_ns / 1e3:+12,.1f}  In all.")
    if altered := [each for each in diff.changes if each.verdict == "unchanged" and each.differs]:
        lines += ["", f"Set up differently, with no clear change in time: {counted(len(altered), 'op')}."]
        lines += (f"  {each.op}: now {each.differs}." for each in altered[:_SHOWN_ALTERED])
    return "\n".join(lines) + "\n"


def table_of(diff: Diff) -> Iterator[Row]:
    """What changed comes first, the largest at the top."""
    for change in sorted(diff.changes, key=lambda each: -abs(each.delta_ns) * each.is_called):
        is_timed = change.verdict != "untimed"
        yield vars(change) | {
            "delta_ns": change.delta_ns if is_timed else None,
            "change": change.delta_ns / change.old_ns if is_timed and change.old_ns else None,
            "layers": "all" if len(change.layers) == diff.old.layer_count else " ".join(map(str, change.layers)),
        }


def _ms(ns: float) -> str:
    return f"{ns / 1e6:,.3f}" if ns >= 1e5 else f"{ns / 1e6:.3g}"
