"""Which served runs were the same test, where their files give only the mean lengths that came out."""

import math
from collections import Counter
from dataclasses import dataclass

import pandas as pd

from infersweep.studies.leaderboard.spec import SAME_LENGTHS

_INPUT_RATIO_OF_TWO_MODELS, _INPUT_RATIO_OF_ONE_MODEL = SAME_LENGTHS["mean_input_tokens"], 1.02
_OUTPUT_RATIO_IF_FREE, _OUTPUT_RATIO_IF_FORCED = SAME_LENGTHS["mean_output_tokens"], 1.01


@dataclass(frozen=True, order=True)
class _Lengths:
    output: float
    input: float
    model: str

    @property
    def is_forced(self) -> bool:
        """Replies of any length seldom have a whole number as their mean."""
        return self.output == round(self.output)

    def may_share_a_test_with(self, other: "_Lengths") -> bool:
        most_in = _INPUT_RATIO_OF_ONE_MODEL if self.model == other.model else _INPUT_RATIO_OF_TWO_MODELS
        most_out = _OUTPUT_RATIO_IF_FORCED if self.is_forced and other.is_forced else _OUTPUT_RATIO_IF_FREE
        return _are_within(self.input, other.input, most_in) and _are_within(self.output, other.output, most_out)


def with_lengths(runs: pd.DataFrame) -> pd.Series:
    """Each run's workload. That of a run with a `test` gains the lengths of those that it is ranked with."""
    workloads = runs["workload"].copy()
    for test, own in runs[(runs["test"] != "") & (runs["cause"] == "")].groupby("test"):
        means = own[["mean_output_tokens", "mean_input_tokens", "model"]].fillna(0)
        lengths = [_Lengths(*row) for row in means.itertuples(index=False)]
        words = _words_for(_sorted_into_tests(lengths))
        workloads[own.index] = [f"{test}{words[each]}" for each in lengths]
    return workloads


def _sorted_into_tests(lengths: list[_Lengths]) -> list[list[_Lengths]]:
    """Each is held against the shortest of a test, so that small steps cannot chain two tests together."""
    tests: list[list[_Lengths]] = []
    for each in sorted(set(lengths)):
        if test := next((test for test in reversed(tests) if test[0].may_share_a_test_with(each)), None):
            test.append(each)
        else:
            tests.append([each])
    return tests


def _words_for(tests: list[list[_Lengths]]) -> dict[_Lengths, str]:
    """As rough as still tells the tests apart."""
    rough = [_rough_words(test) for test in tests]
    counts = Counter(rough)
    return {
        each: words if counts[words] == 1 else f", about {test[0].input:.0f} in, {test[0].output:.0f} out"
        for test, words in zip(tests, rough, strict=True)
        for each in test
    }


def _rough_words(test: list[_Lengths]) -> str:
    if not (shortest := min(each.input for each in test)):
        return ""
    words = f", about {round(shortest, 1 - math.floor(math.log10(shortest))):.0f} in"
    return f"{words}, {test[-1].output:.0f} out" if all(each.is_forced for each in test) else words


def _are_within(one: float, other: float, ratio: float) -> bool:
    """Or within a token, which a tool may or may not count at the start."""
    return max(one, other) <= max(min(one, other) * ratio, min(one, other) + 1)
