"""What changed between two dumps: the net change of one run, and the ops that make it up."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from infersweep.errors import InputError
from infersweep.studies.opdumps import noise
from infersweep.studies.opdumps.alignment import ABSENT, Side, align, numbered
from infersweep.studies.opdumps.dump import Floats, Ints
from infersweep.studies.opdumps.matching import ids_of
from infersweep.studies.opdumps.noise import Noise, Scatter
from infersweep.studies.opdumps.samples import Samples

Verdict = Literal["slower", "faster", "unchanged", "added", "removed", "untimed"]
Section = Literal["head", "layer", "tail"]

_VERDICTS: dict[int, Verdict] = {1: "slower", -1: "faster", 0: "unchanged"}
_LEAST_TIMED_SHARE, _MOST_UNTIMED_SHARE, _LEAST_PAIRED_SHARE = 0.5, 0.1, 0.5
_WITHOUT_REPEATS = 1.5
"""A few ops are far noisier than the rest, and with one run on each side nothing shows which."""
_LIKE_OPS_THAT_SHOW_NOISE = 8
# For a normal distribution: the width of its middle half, and a median's error as a multiple of a mean's.
_SDS_IN_A_HALF, _MEDIANS_ERROR = 1.35, 1.25
# Gaps count as longer only past both: a share of themselves, and a share of the kernels.
_GAP_MARGIN, _GAP_SHARE = 0.2, 0.01


@dataclass(frozen=True, kw_only=True)
class Change:
    """One op of the head, the tail or the layer. Its times are for one run, and summed over its `layers`."""

    section: Section
    op: str
    name: str
    """Without its number."""
    shape: str
    layers: tuple[int, ...]
    old_ns: float
    new_ns: float
    verdict: Verdict
    differs: str = ""

    @property
    def delta_ns(self) -> float:
        return 0.0 if self.verdict == "untimed" else self.new_ns - self.old_ns

    @property
    def is_called(self) -> bool:
        return self.verdict not in ("unchanged", "untimed")


class Diff:
    def __init__(self, old: Samples, new: Samples, tolerance_ns: float = 0) -> None:
        self._tolerance_ns = tolerance_ns
        self.old, self.new = old, new = old.cut_like(new), new.cut_like(old)
        self._before, self._after = Scatter(old.kernel_ns), Scatter(new.kernel_ns)
        self._old_ns, self._new_ns = self._before.mean_ns, self._after.mean_ns
        self._traits = [word for word in old.traits if word in new.traits]
        self._old_places, self._new_places = self._aligned()
        is_paired = (self._old_places != ABSENT) & (self._new_places != ABSENT)
        self._olds, self._news = self._old_places[is_paired], self._new_places[is_paired]
        self._deltas_ns = self._new_ns[self._news] - self._old_ns[self._olds]
        self._require_timings()
        self._require_one_model()
        self.noise, self._sds_ns = self._noise_of_pairs()
        self.changes = [*self._of_pairs(), *self._removed(), *self._added()]

    @property
    def old_ns(self) -> float:
        return sum(each.old_ns for each in self.changes if each.verdict != "untimed")

    @property
    def net_ns(self) -> float:
        return sum(each.delta_ns for each in self.changes)

    @cached_property
    def noise_ns(self) -> float:
        """The smallest net change that is called."""
        sd_ns = np.hypot(np.sqrt(np.nansum(self._sds_ns**2)), noise.RUN_DRIFT * self.old_ns)
        return noise.deviations_to_call(1) * float(sd_ns)

    @cached_property
    def gaps_ns(self) -> tuple[float, float] | None:
        """Between the ops of one replay, before and after, if they clearly differ."""
        if not (self.old.is_traced and self.new.is_traced):
            return None
        old, new = (float(np.nansum(Scatter(side.gap_ns).mean_ns.clip(0))) for side in (self.old, self.new))
        return (old, new) if old and new and abs(new - old) > max(_GAP_MARGIN * old, _GAP_SHARE * self.old_ns) else None

    @property
    def has_more_host_ops(self) -> bool:
        """Their time is in no kernel's, so one that falls back would otherwise pass as a speed-up."""
        return self.new.host_ops > self.old.host_ops

    @property
    def is_slower(self) -> bool:
        more_gaps_ns = self.gaps_ns[1] - self.gaps_ns[0] if self.gaps_ns else 0
        called_ns = [more_gaps_ns, *(each.delta_ns for each in self.changes if each.is_called)]
        noise_ns, floor_ns = (max(ns, self._tolerance_ns) for ns in (self.noise_ns, noise.NEGLIGIBLE * self.old_ns))
        return self.has_more_host_ops or noise.is_slower_in_all(
            self.net_ns + more_gaps_ns, noise_ns, called_ns, floor_ns
        )

    def op_with_most_added_gap(self) -> str:
        before, after = (np.nan_to_num(Scatter(side.gap_ns).mean_ns) for side in (self.old, self.new))
        growth_ns = np.bincount(self.old.slots[self._olds], after[self._news] - before[self._olds])
        return self._old_labels[int(growth_ns.argmax())]

    def _aligned(self) -> tuple[Ints, Ints]:
        old_names, new_names = numbered(self.old.stems, self.new.stems)
        traits = [numbered(self.old.traits[word], self.new.traits[word]) for word in self._traits]
        return align(
            Side(names=old_names, traits=[each[0] for each in traits], kernel_ns=self._old_ns),
            Side(names=new_names, traits=[each[1] for each in traits], kernel_ns=self._new_ns),
        )

    def _require_timings(self) -> None:
        for title, times_ns in (("baseline", self._old_ns), ("new dump", self._new_ns)):
            if (timed := int((times_ns > 0).sum())) < _LEAST_TIMED_SHARE * len(times_ns):
                raise InputError(
                    f"Only {timed:,} of the {len(times_ns):,} ops in a run of the {title} have a valid time, which is "
                    "too few to compare. Profile it again."
                )
        if (
            lost := np.nansum(self._old_ns[self._olds[np.isnan(self._deltas_ns)]]) / np.nansum(self._old_ns)
        ) > _MOST_UNTIMED_SHARE:
            raise InputError(f"Ops with {lost:.0%} of the baseline's time have none in the new dump. Profile it again.")

    def _require_one_model(self) -> None:
        """Or else a dump that was cut short would pass as a speed-up."""
        old, new = self.old, self.new
        cure = "One may be cut short, or be of another model. Signposts or num_runs can select a whole run."
        if len(self._olds) < _LEAST_PAIRED_SHARE * len(old.names):
            shared = (
                f"Only {len(self._olds):,} of the {len(old.names):,} ops in the baseline's run are in the new dump's"
            )
            raise InputError(f"{shared}. {cure}")
        is_removed = self._new_places[self._old_places != ABSENT] == ABSENT
        if len(new.kernel_ns) == 1 and noise.is_cut_short(is_removed.tolist()):
            raise InputError(f"The baseline's last ops are not in the new dump's run. {cure}")
        layer_ops = old.edges[-1] - old.edges[-2]
        if 1 < new.layer_count < old.layer_count and len(old.names) - len(new.names) >= max(
            layer_ops, 2 * old.layer_count
        ):
            raise InputError(f"The baseline has {old.layer_count} layers, and the new dump {new.layer_count}. {cure}")

    def _noise_of_pairs(self) -> tuple[Noise, Floats]:
        """The standard deviation of each pair's difference. With one run on each side, the pairs themselves show it."""
        olds, news, before, after = self._olds, self._news, self._before, self._after
        times_ns = np.fmax(self._old_ns[olds], 1)
        usual = Noise.fitted(*map(np.concatenate, zip(before.residuals(), after.residuals(), strict=True)))
        usual = usual if usual.is_fitted else Noise.fitted(times_ns, self._deltas_ns / np.sqrt(2))
        # The layers pool their scatter, each as a share of its own time. A slower op may scatter more.
        slots = self.old.slots[olds]
        shares = before.squares[olds] / times_ns**2 + after.squares[news] / np.fmax(self._new_ns[news], 1) ** 2
        squares = np.bincount(slots, shares)[slots] * times_ns**2
        degrees = np.bincount(slots, before.degrees[olds] + after.degrees[news])[slots]
        sds_ns = noise.blended_sd_ns(usual.sd_ns(times_ns, self.old.is_collective[olds]), squares, degrees)
        sds_ns *= np.sqrt(1 / np.maximum(1, before.counts[olds]) + 1 / np.maximum(1, after.counts[news]))
        sds_ns[degrees == 0] *= _WITHOUT_REPEATS
        for pairs in (*self._pairs_by_slot, *self._timed_pairs_by(self.old.kinds)):
            changes = np.sort(self._deltas_ns[pairs] / times_ns[pairs])
            if (half := len(pairs) // 2) >= _LIKE_OPS_THAT_SHOW_NOISE / 2:
                # Like ops are samples too. The narrowest half of them leaves out those that really changed.
                narrowest = np.min(changes[half - 1 :] - changes[: len(pairs) - half + 1])
                sds_ns[pairs] = np.maximum(sds_ns[pairs], narrowest / _SDS_IN_A_HALF * times_ns[pairs])
        return usual, np.where(np.isnan(self._deltas_ns), np.nan, sds_ns)

    @cached_property
    def _pairs_by_slot(self) -> list[Ints]:
        return self._timed_pairs_by(self.old.slots)

    def _timed_pairs_by(self, keys_of_old_ops: Ints) -> list[Ints]:
        timed = np.flatnonzero(~np.isnan(self._deltas_ns))
        return [timed[group] for group in _groups(keys_of_old_ops[self._olds[timed]])]

    def _signs(self) -> Ints:
        """1 for a pair that is surely slower, and -1 for one that is surely faster."""
        times_ns, deltas_ns = np.fmax(self._old_ns[self._olds], 1), self._deltas_ns
        reach = noise.deviations_to_call(len(deltas_ns) + sum(len(pairs) > 1 for pairs in self._pairs_by_slot))
        changes, margins = deltas_ns / times_ns, reach * np.hypot(self._sds_ns / times_ns, noise.OP_DRIFT)
        signs = np.where(np.abs(changes) > margins, np.sign(changes), 0).astype(np.int64)
        for pairs in (pairs for pairs in self._pairs_by_slot if len(pairs) > 2):
            # Together, the layers show a change that is too small to see in any one of them.
            usual = np.median(changes[pairs])
            sd = _MEDIANS_ERROR * np.mean(self._sds_ns[pairs] / times_ns[pairs]) / np.sqrt(len(pairs))
            if abs(usual) > reach * np.hypot(sd, noise.OP_DRIFT):
                alike = pairs[np.abs(changes[pairs] - usual) <= margins[pairs] * (1 + max(0, usual))]
                signs[alike] = np.sign(usual)
        return signs

    def _of_pairs(self) -> Iterator[Change]:
        signs, is_untimed = self._signs(), np.isnan(self._deltas_ns)
        for pairs in _groups(ids_of(self.old.slots[self._olds], is_untimed.astype(np.int64), signs)):
            olds, news = self._olds[pairs], self._news[pairs]
            verdict = "untimed" if is_untimed[pairs[0]] else _VERDICTS[signs[pairs[0]]]
            differs = Counter(map(self._differences, olds, news)).most_common(1)[0][0]
            yield self._of_old_ops(olds, float(self._new_ns[news].sum()), verdict, differs)

    def _removed(self) -> Iterator[Change]:
        places = self._old_places[self._new_places == ABSENT]
        for group in _groups(self.old.slots[places]):
            yield self._of_old_ops(places[group], 0.0, "removed")

    def _of_old_ops(self, places: Ints, new_ns: float, verdict: Verdict, differs: str = "") -> Change:
        old, first, old_ns = self.old, int(places[0]), self._old_ns[places]
        return Change(
            section=_section(old.parts[first]),
            op=self._old_labels[old.slots[first]],
            name=old.stems[first],
            shape=old.shapes[first],
            layers=tuple(int(old.parts[place]) for place in places if old.parts[place].isdigit()),
            old_ns=float(old_ns.sum() if verdict == "untimed" else np.nansum(old_ns)),
            new_ns=new_ns,
            verdict=verdict,
            differs=differs,
        )

    def _added(self) -> Iterator[Change]:
        """They are placed in the baseline's layers, whose boundaries the other rows have too."""
        old, new, edges = self.old, self.new, self.old.edges
        passed = np.cumsum(self._old_places != ABSENT)
        groups: defaultdict[tuple[Section, int, str, int], list[tuple[int, int]]] = defaultdict(list)
        seen: Counter[tuple[int, str]] = Counter()
        for step in np.flatnonzero(self._old_places == ABSENT):
            gap, place = int(passed[step]), int(self._new_places[step])
            section: Section = "head" if gap < edges[0] else "tail" if gap > edges[-1] else "layer"
            slot = ABSENT if gap in edges or not gap else int(old.slots[gap - 1])
            seen[gap, new.stems[place]] += 1
            groups[section, slot, new.stems[place], seen[gap, new.stems[place]]].append((gap, place))
        for (section, _, name, _), found in groups.items():
            gaps, places = np.array(found).T
            # One between two layers ends the earlier, unless it also stands before the first.
            layers = np.searchsorted(edges, gaps, "right" if gaps[0] == edges[0] else "left") - 1
            yield Change(
                section=section,
                op=self._new_labels[new.slots[places[0]]],
                name=name,
                shape=new.shapes[places[0]],
                layers=tuple(layers.clip(0, old.layer_count - 1).tolist()) if section == "layer" else (),
                old_ns=0.0,
                new_ns=float(np.nansum(self._new_ns[places])),
                verdict="untimed" if np.isnan(self._new_ns[places]).all() else "added",
            )

    def _differences(self, old_place: int, new_place: int) -> str:
        both = ((word, self.old.traits[word][old_place], self.new.traits[word][new_place]) for word in self._traits)
        return "; ".join(f"{word} {new or 'none'} (was {old or 'none'})" for word, old, new in both if old != new)

    @cached_property
    def _old_labels(self) -> dict[int, str]:
        return _labels(self.old)

    @cached_property
    def _new_labels(self) -> dict[int, str]:
        return _labels(self.new)


def _labels(samples: Samples) -> dict[int, str]:
    """For each slot, its op and which of that name it is in its section, as in Matmul_2."""
    seen: Counter[tuple[Section, str]] = Counter()
    labels = {}
    for slot, place in zip(*(each.tolist() for each in np.unique(samples.slots, return_index=True)), strict=True):
        key = _section(samples.parts[place]), samples.names[place]
        labels[slot] = f"{samples.names[place]}_{seen[key]}"
        seen[key] += 1
    return labels


def _section(part: str) -> Section:
    return "head" if part == "head" else "tail" if part == "tail" else "layer"


def _groups(keys: Ints) -> list[Ints]:
    """The places of each key, by rising key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else []
