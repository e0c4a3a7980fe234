"""Exact searches in a sequence of op codes, in O(n log² n) however much or little repeats."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from infersweep.studies.opdumps.dump import Ints


@dataclass(frozen=True)
class Repeat:
    """A stretch that is one block over and over, and cannot be extended either way."""

    start: int
    end: int
    period: int

    @property
    def count(self) -> int:
        return (self.end - self.start) // self.period

    @property
    def covered(self) -> int:
        return self.count * self.period

    @property
    def slack(self) -> int:
        """How far the blocks can slide right within the stretch."""
        return self.end - self.start - self.covered


class OpSequence:
    def __init__(self, codes: Ints) -> None:
        self.codes = codes
        # Level j numbers the distinct pieces of length 2^j, so that two pieces compare in one step.
        self._levels = [np.unique(codes, return_inverse=True)[1]]
        while 2 * (width := 2 ** (len(self._levels) - 1)) <= len(codes):
            ids = self._levels[-1]
            if ids.max() == len(ids) - 1:
                break  # No piece of this length occurs twice, so no longer one does.
            self._levels.append(np.unique(ids[:-width] * len(codes) + ids[width:], return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self.codes)

    def agreement(self, left: Ints, right: Ints, backwards: bool = False) -> Ints:
        """For each pair of places, how many codes agree from there on, or just before there."""
        length = np.zeros(len(left), np.int64)
        for level in reversed(range(len(self._levels))):
            ids, width = self._levels[level], 2**level
            a, b = (place - length - width if backwards else place + length for place in (left, right))
            inside = (np.minimum(a, b) >= 0) & (np.maximum(a, b) < len(ids))
            length += width * (inside & (ids.take(a, mode="clip") == ids.take(b, mode="clip")))
        return length

    @cached_property
    def repeats(self) -> list[Repeat]:
        """All of them, those that cover most first. Each has its shortest period."""
        size = len(self)
        periods = np.arange(1, size // 2 + 1)
        # A repeat of period p holds two neighbouring multiples of p, and the codes there agree.
        counts = (size - 1) // periods
        period = np.repeat(periods, counts)
        left = (np.arange(len(period)) - np.repeat(np.cumsum(counts) - counts, counts)) * period
        agrees = self.codes[left] == self.codes[left + period]
        period, left = period[agrees], left[agrees]
        start = left - self.agreement(left, left + period, backwards=True)
        end = left + period + self.agreement(left, left + period)
        found = np.flatnonzero(end - start >= 2 * period)
        found = found[np.unique(start[found] * (size + 1) + end[found], return_index=True)[1]]
        repeats = map(Repeat, start[found].tolist(), end[found].tolist(), period[found].tolist())
        return sorted(repeats, key=lambda each: (-each.covered, each.start))

    def occurrences(self, start: int, length: int) -> list[int]:
        """Where the piece at `start` occurs, from the left and without overlap."""
        places = np.flatnonzero(self.codes == self.codes[start])
        places = places[(places == start) | (self.agreement(places, np.full(len(places), start)) >= length)]
        kept: list[int] = []
        for place in places.tolist():
            if not kept or place >= kept[-1] + length:
                kept.append(place)
        return kept

    def places_of_pieces(self, count: int, most: int = 8) -> Iterator[Ints]:
        """The places of some pieces that occur exactly `count` times."""
        for ids in self._levels:
            candidates = np.flatnonzero(np.bincount(ids) == count)
            for candidate in candidates[:: max(1, len(candidates) // most)]:
                yield np.flatnonzero(ids == candidate)

    def grow(self, anchors: Ints) -> tuple[list[int], int]:
        """The starts and length of the longest equal pieces, without overlap, around the anchors."""
        room = int(np.diff(anchors).min())
        before = min(room, int(self.agreement(anchors[:-1], anchors[1:], backwards=True).min()))
        after = min(room - before, int(self.agreement(anchors[:-1], anchors[1:]).min()))
        return (anchors - before).tolist(), before + after
