"""report.html: one file, which needs no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from infersweep import __version__
from infersweep.outputs.printable import printable
from infersweep.outputs.wording import counted, period
from infersweep.records.record import Record
from infersweep.report.overview import Overview
from infersweep.report.pictures import Picture, chosen, first_drawn
from infersweep.report.table import ROWS_WITHOUT_SCRIPT, Table, read_view
from infersweep.report.views import TOPICS

_HERE = Path(__file__).parent


@dataclass(frozen=True, kw_only=True)
class _Topic:
    id: str
    title: str
    tally: str
    findings: list[str]
    pictures: list[Picture]
    more_pictures: int
    tables: list[Table]


def render(overview: Overview, folders: Mapping[str, Path], pictures: Sequence[Picture], config: str) -> str:
    """`folders` has, for each topic, the folder whose tables/ is its own."""
    script = (_HERE / "report.js").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    page = environment.from_string((_HERE / "report.html.jinja").read_text("utf-8")).render(
        overview=overview,
        decisions=[(decision, first_drawn(decision.pictures, pictures)) for decision in overview.decisions],
        topics=[_topic(topic, overview, folders[topic], pictures) for topic in TOPICS if topic in overview.findings],
        sources=list(_provenance(overview)),
        config=config,
        version=__version__,
        counted=counted,
        rows_without_script=ROWS_WITHOUT_SCRIPT,
        style=(_HERE / "report.css").read_text("utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return printable(page)


def _topic(topic: str, overview: Overview, folder: Path, pictures: Sequence[Picture]) -> _Topic:
    title, views = TOPICS[topic]
    own = [picture for picture in pictures if picture.path.parent.name == topic]
    shown = chosen(own, overview.results[topic].cases if topic in overview.results else ())
    return _Topic(
        id=topic,
        title=title,
        tally=overview.tally(topic),
        findings=overview.findings[topic],
        pictures=shown,
        more_pictures=len(own) - len(shown),
        tables=[table for view in views if (table := read_view(view, folder / "tables" / f"{view.table}.csv"))],
    )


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
