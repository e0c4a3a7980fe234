"""report.html: one file, which needs no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from infersweep import __version__
from infersweep.outputs.files import slug
from infersweep.outputs.printable import printable
from infersweep.outputs.wording import counted, period
from infersweep.records.record import Record
from infersweep.records.results import Result
from infersweep.report.overview import Overview
from infersweep.report.views import TOPICS, table_data

MAX_PLOTS = 24
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class _Plot:
    name: str
    question: str
    width: int
    height: int
    data: str


def render(overview: Overview, folders: Mapping[str, Path], plots: Mapping[str, Sequence[Path]], config: str) -> str:
    """`folders` has, for each topic, the folder whose tables/ is its own."""
    script = (_HERE / "report.js").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    topics = [
        {
            "id": topic,
            "title": title,
            "tally": overview.tally(topic),
            "findings": overview.findings[topic],
            "plots": [_plot(path) for path in _chosen(plots.get(topic, ()), overview.results[topic].cases)]
            if topic in plots
            else [],
            "more_plots": max(0, len(plots.get(topic, ())) - MAX_PLOTS),
            "tables": [
                data for view in views if (data := table_data(view, folders[topic] / "tables" / f"{view.table}.csv"))
            ],
        }
        for topic, (title, views) in TOPICS.items()
        if topic in overview.findings
    ]
    page = environment.from_string((_HERE / "report.html.jinja").read_text("utf-8")).render(
        overview=overview,
        topics=topics,
        sources=list(_provenance(overview)),
        config=config,
        version=__version__,
        counted=counted,
        style=(_HERE / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _chosen(paths: Sequence[Path], results: Sequence[Result]) -> list[Path]:
    """The first page of every plot before the second page of any. They are shown in the order of the config."""
    prefixes = [f"{slug(name)}_" for name in dict.fromkeys(result.case.name for result in results)]

    def page(path: Path) -> int:
        last = path.stem.rpartition("_")[2]
        return int(last) if last.isdecimal() else 1

    def place(path: Path) -> tuple[int, str, int]:
        entry = max((prefix for prefix in prefixes if path.name.startswith(prefix)), key=len, default=None)
        return prefixes.index(entry) if entry else -1, path.stem.rstrip("0123456789"), page(path)

    return sorted(sorted(paths, key=lambda path: (page(path), place(path)))[:MAX_PLOTS], key=place)


def _plot(path: Path) -> _Plot:
    with Image.open(path) as image:
        return _Plot(path.name, image.info.get("Title", ""), *image.size, base64.b64encode(path.read_bytes()).decode())


def _provenance(overview: Overview) -> Iterator[dict[str, Any]]:
    groups: defaultdict[tuple[str, ...], list[Record]] = defaultdict(list)
    for record in (result.record for result in overview.everything):
        versions = ", ".join([record.tool, *(f"{name} {each}" for name, each in record.versions.items() if each)])
        groups[record.study, record.machine, f"{record.hostname}: {record.host}", versions].append(record)
    for (study, machine, host, versions), records in groups.items():
        yield {
            "Study": study,
            "Cases": f"{len(records):,}",
            "Machine": machine,
            "Host": host,
            "When": period([each.started_at for each in records]),
            "Highest load": f"{max(each.load_average for each in records):.1f}",
            "Versions": versions,
        }
