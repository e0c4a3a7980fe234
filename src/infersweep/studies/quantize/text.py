"""The text as three parts, each a list of windows of tokens."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.errors import CaseFailed
from infersweep.inputs.text import read_text
from infersweep.studies.quantize.config import FEWEST_TOKENS

Window = list[int]

_WINDOW_TOKENS = 256
_FEWEST_WINDOWS = 9
"""Of a part: one for each block of its KL's interval. With fewer, a single passage weighs too much."""
_PHRASE_TOKENS = 8
_MAX_TEXT_BYTES = 64 * 2**20
_MOST_CHARACTERS_PER_TOKEN = 32


@dataclass(frozen=True)
class Parts:
    scoring: list[Window]
    tuning: list[Window]
    testing: list[Window]

    @property
    def repeated_share(self) -> float:
        """Of the testing part's phrases, those that the other parts have too."""
        seen, tested = _phrases([*self.scoring, *self.tuning]), _phrases(self.testing)
        return len(seen & tested) / max(1, len(tested))


def _phrases(windows: list[Window]) -> set[tuple[int, ...]]:
    starts = ((window, start) for window in windows for start in range(len(window) - _PHRASE_TOKENS + 1))
    return {tuple(window[start : start + _PHRASE_TOKENS]) for window, start in starts}


def read_parts(path: Path, tokenizer: Any, most_tokens: int, context: int | None) -> Parts:
    """The parts take windows in turn, from all over what is read, so that each has every kind of passage."""
    text = "\n".join(read_text(path, _MAX_TEXT_BYTES)[: _MOST_CHARACTERS_PER_TOKEN * most_tokens].splitlines())
    tokens: list[int] = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
    if len(tokens) < FEWEST_TOKENS:
        raise CaseFailed(f"{path} has {len(tokens)} tokens, and a search needs {FEWEST_TOKENS}. Give more text.")
    start = [each for each in tokenizer("a")["input_ids"][:1] if each == tokenizer.bos_token_id]
    used = min(len(tokens), most_tokens)
    size = min(_WINDOW_TOKENS, (context or _WINDOW_TOKENS) - len(start), used // (3 * _FEWEST_WINDOWS))
    count = used // (3 * size) * 3
    offsets = (len(tokens) * place // count for place in range(count))
    windows = [start + tokens[offset : offset + size] for offset in offsets]
    return Parts(scoring=windows[0::3], tuning=windows[1::3], testing=windows[2::3])
