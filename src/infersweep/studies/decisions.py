"""The answers that open the report and the summary."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

SLOWER, DEPLOYMENT, RATE, MODEL = MAIN_QUESTIONS = (
    "What got slower?",
    "Which deployment?",
    "What rate does it hold?",
    "Which model to ship?",
)
"""Those that people act on. Each study also answers one of its own, which is shown where these leave room."""

_SENTENCE_END = re.compile(r"(?<=\.)\s+")


@dataclass(frozen=True, kw_only=True)
class Decision:
    question: str
    finding: str
    """Its first sentence answers, with the interval. Any others qualify that."""
    names: Sequence[str] = ()
    """The user's own text in it, where a full stop ends no sentence."""
    pictures: Sequence[str] = ()
    """Paths under plots/, without a page number or an ending. The first that was drawn is shown."""
    is_alarm: bool = False

    @property
    def sentence(self) -> str:
        masked = self.finding
        for name in self.names:
            masked = masked.replace(name, "_" * len(name))
        return self.finding[: len(sentences_of(masked)[0])]

    @property
    def caveats(self) -> str:
        return self.finding.removeprefix(self.sentence).strip()


def sentences_of(text: str) -> list[str]:
    return _SENTENCE_END.split(text)
