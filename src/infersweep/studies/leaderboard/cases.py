"""Expands the `leaderboard` section: one case for each file to read."""

import glob
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from infersweep.errors import InputError
from infersweep.inputs.fingerprints import fingerprint
from infersweep.inputs.number_format import has_plain_numbers
from infersweep.inputs.schema import validate
from infersweep.inputs.text import read_head
from infersweep.inputs.yaml_files import read_yaml
from infersweep.records.cases import MAX_CASES, Case, Demand, Expansion, Keyer, Shard, require_room
from infersweep.records.record import Record
from infersweep.studies.leaderboard.config import HubPath, Leaderboard, Machines

# Raise it when a change to a reader or a label changes the rows that a file gives.
METHOD = 1
_USUAL_MATCHES = 5
_IN_A_FOLDER = (
    "benchmark.json",
    "perf-df-*.csv",
    "llm-perf-leaderboard-*.csv",
    "profile_export_aiperf.json",
    "stage_*_lifecycle_metrics.json",
)


def expand(section: Leaderboard, machine: str) -> Expansion:
    files: dict[str, dict[str, Any]] = {}
    warnings = []
    for index, source in enumerate(section.sources):
        found = dict(itertools.islice(_files_of(source, f"leaderboard.sources[{index}]"), MAX_CASES + 1))
        files |= found
        if not found:
            hint = f" A folder stands for its {', '.join(_IN_A_FOLDER)}." if Path(source).is_dir() else ""
            warnings.append(f"leaderboard.sources[{index}]: nothing matches {source!r} (from {Path.cwd()}).{hint}")
    if section.hardware:
        files |= dict(itertools.islice(_files_by_hardware(section, section.hardware), MAX_CASES + 1))
    if warnings and not files:
        raise InputError("\n".join(warnings))
    require_room(len(files), "leaderboard")
    cases = [_case(label, spec | {"holds": "runs"}, machine, section.timeout_s) for label, spec in files.items()]
    if scores := _scores(section):
        cases.append(_case(scores[0], scores[1] | {"holds": "scores"}, machine, section.timeout_s))
    demand = Demand(memory_mb=4000, minutes=20 + len(cases) // 100)
    shards = [Shard(name="files", cases=cases, libraries=("pandas", "pyarrow"), demand=demand)] if cases else []
    files_read = [str(section.hardware)] if section.hardware else []
    return Expansion(cases=cases, shards=shards, warnings=warnings, files_read=files_read)


def follow_ups(placeholder: Case, answer: Record) -> list[Case]:
    """The files that a glob on the Hub matched."""
    shared = {key: value for key, value in placeholder.spec.items() if key != "pattern"}
    return [
        _case(f"hf://{shared['repo']}/{name}", shared | {"names": [name]}, answer.machine, placeholder.timeout_s)
        for name in answer.details["names"]
    ]


def _case(label: str, spec: dict[str, Any], machine: str, timeout_s: float) -> Case:
    # A local file counts by its content, and by its name because that gives the machine.
    path = Path(spec["path"]) if "path" in spec else None
    keyed = spec | {"path": path.name, "content": fingerprint(path)} if path else spec
    if path and not has_plain_numbers(path):
        keyed["number_format"] = "of the file"  # Format 1 took each column's by itself, and may have misread some.
    if _may_be_of_a_serving_tool(path, spec.get("names", [])):
        keyed = keyed | {"served": 2}  # Format 1 grouped and labelled these runs wrongly.
    return Case(
        key=Keyer("leaderboard", METHOD, machine, {})(keyed),
        spec=spec,
        name=spec["holds"],
        label=label,
        timeout_s=timeout_s,
        expected_s=0.1 if path else 3,
        stands_for=_USUAL_MATCHES if "pattern" in spec else 0,
        inputs=(str(path),) if path else (),
    )


def _may_be_of_a_serving_tool(path: Path | None, hub_names: list[str]) -> bool:
    if not path:
        return any(".json" in name and Path(name).name != "benchmark.json" for name in hub_names)
    with suppress(InputError):
        return bool(re.search(r'"(model_id|model_filename)"\s*:', read_head(path).text))
    return False


def _files_of(source: str, where: str) -> Iterator[tuple[str, dict[str, Any]]]:
    if source.startswith("hf:"):
        url = HubPath.parse(source)
        names = {"pattern": url.path} if glob.has_magic(url.path) else {"names": [url.path]}
        yield source, {"repo_type": url.repo_type, "repo": url.repo, "revision": url.revision, **names}
        return
    path = Path(source).expanduser()
    if not path.exists() and not glob.has_magic(source):
        raise InputError(f"{where}: {source!r} is not there (looked from {Path.cwd()}).")
    # Path.glob takes no absolute pattern.
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))  # noqa: PTH207
    for match in matches:
        inside = sorted(each for name in _IN_A_FOLDER for each in match.rglob(name)) if match.is_dir() else [match]
        yield from ((str(each), {"path": str(each)}) for each in inside)


def _files_by_hardware(section: Leaderboard, path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for item in validate(Machines, read_yaml(path), str(path)).root:
        for subset, backend in itertools.product(item.subsets, item.backends):
            name = f"perf-df-{backend}-{item.hardware}-{subset}-{item.machine}.csv"
            # The oldest files date from when PyTorch was the only backend.
            oldest = [f"perf-df-{subset}-{item.machine}.csv"] if backend == "pytorch" else []
            yield name, _in_dataset(section, f"data/{name}", name, *oldest) | {"machine": item.machine}


def _scores(section: Leaderboard) -> tuple[str, dict[str, Any]] | None:
    if not section.scores:
        return ("llm-df.csv", _in_dataset(section, "data/llm-df.csv", "llm-df.csv")) if section.hardware else None
    found = list(itertools.islice(_files_of(section.scores, "leaderboard.scores"), 2))
    if len(found) != 1 or "pattern" in found[0][1]:
        raise InputError(f"leaderboard.scores: {section.scores!r} must name one file, so that scales are never mixed.")
    return found[0]


def _in_dataset(section: Leaderboard, *names: str) -> dict[str, Any]:
    return {"repo_type": "dataset", "repo": section.dataset, "revision": section.revision, "names": list(names)}
