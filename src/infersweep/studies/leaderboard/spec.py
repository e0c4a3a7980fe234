"""What defines a leaderboard case, which is one file to read, and that case as the code reads it."""

from typing import Literal

from infersweep.inputs.schema import Section
from infersweep.records.results import CaseRow

RESULTS_FILE = "jobs/leaderboard/results.csv"
"""The runs as rows of results.csv."""

SAME_LENGTHS = {"mean_input_tokens": 1.15, "mean_output_tokens": 1.3}
"""The most that two runs of one test differ by. Tokenizers cut a text differently, and replies may end anywhere."""

Holds = Literal["runs", "scores"]


class LocalFile(Section):
    holds: Holds
    path: str


class HubFile(Section):
    holds: Holds
    repo_type: str
    repo: str
    revision: str
    names: list[str] = []
    """The first of these that exists is read."""
    pattern: str | None = None
    """In place of `names`, for a placeholder: a glob, whose matches follow it."""
    machine: str | None = None


class SourceRow(CaseRow):
    holds: Holds
    is_hub_url: bool
    """Whether the config names it as an hf:// URL."""
    commit: str | None = None
