"""The `leaderboard` section."""

import re
from typing import Annotated, NamedTuple
from urllib.parse import unquote

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, RootModel

from infersweep.inputs.schema import ExistingFile, Name, Positive, Section, as_list

_HUB_URL = re.compile(r"hf://(?:(dataset|space|model)s/)?([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/(.+)")


class HubPath(NamedTuple):
    repo_type: str
    repo: str
    revision: str
    path: str

    @classmethod
    def parse(cls, url: str) -> "HubPath":
        if not (match := _HUB_URL.fullmatch(url)):
            raise ValueError(f"expected hf://datasets/OWNER/NAME[@REVISION]/FILE, got {url!r}")
        return cls(match[1] or "model", match[2], unquote(match[3] or "main"), match[4])


def _check_source(source: str) -> str:
    if source.startswith("hf:"):
        HubPath.parse(source)
    elif "://" in source:
        raise ValueError("only hf:// URLs can be read. Download the file, and give its path")
    return source


_Source = Annotated[str, Field(min_length=1), AfterValidator(_check_source)]
_Names = Annotated[list[Name], Field(min_length=1, max_length=100), BeforeValidator(as_list)]


class Leaderboard(Section):
    sources: Annotated[list[_Source], BeforeValidator(as_list)] = []
    """Files, folders, globs or `hf://datasets/OWNER/NAME[@REVISION]/FILE` URLs. The content gives the format."""
    hardware: ExistingFile | None = None
    """LLM-Perf's hardware.yml. Its machines, subsets and backends name the files to read from `dataset`."""
    dataset: Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+$")] = "optimum-benchmark/llm-perf-leaderboard"
    """The Hugging Face data set for `hardware`."""
    revision: Name = "main"
    """Its branch, tag or commit."""
    scores: _Source | None = None
    """A CSV file or `hf://` URL with the columns `Model` and `Average`. Default with `hardware`: the data set's."""
    timeout_s: Positive = 3600.0
    """The most that one file may take, download included."""


class Machine(Section):
    """An item of hardware.yml, whose other keys are for LLM-Perf's site."""

    model_config = ConfigDict(extra="ignore")

    machine: Name
    hardware: Name
    subsets: _Names
    backends: _Names


Machines = RootModel[Annotated[list[Machine], Field(min_length=1, max_length=1000)]]
