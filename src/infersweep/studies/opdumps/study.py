"""The op-dump study."""

import json
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from infersweep.execution.worker import RunCase, Workspace
from infersweep.outputs.files import slug
from infersweep.outputs.tables import Row, plain, read_table, write_table
from infersweep.outputs.wording import counted
from infersweep.records.cases import Expansion
from infersweep.records.results import Result, Results
from infersweep.studies.decisions import SLOWER, Decision
from infersweep.studies.opdumps import cases
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.rows import DIFF_COLUMNS, TOP_OPS_COLUMNS, DumpRow
from infersweep.studies.study import ChangedPart, Entries, Judged, Planning, Study, View

# fmt: off
_COLUMNS = (
    "name", "status", "kind", "synthetic", "arch", "devices", "ops", "kernel_ns", "invalid_ops",
    "runs", "layers", "ops_per_layer", "head_ops", "tail_ops", "first_layer_ops", "run_ops", "run_kernel_ns", "gap_ns",
    "projected_ms", "projected_tokens_per_s", "gate", "gate_misses", "reason", "note",
    "rows", "blank_rows", "corrupt_rows", "host_ops", "arch_source", "runs_found_by", "case", "machine", "record",
    "diff", "baseline_ns", "delta_ns", "change", "noise",
)
# fmt: on
_SHOWN_FINDINGS = 5


class DumpStudy(Study[Entries[DumpEntry], DumpEntry, DumpRow]):
    name = "opdumps"
    title = "Op dumps"
    question = "Where does the time go?"
    main_plots = ("time_by_op",)
    description = "Tenstorrent profiler dumps."
    columns = _COLUMNS
    more_tables = ("opdumps_ops", "opdumps_changes")
    has_one_case_per_entry = True  # Its label is the dump's file, which may be named after its date.
    metrics = {
        "kernel_ns": Judged("lower", "device_time", needs_same={"runs": 1}),  # A sum over more runs is not slower.
        "run_kernel_ns": Judged("lower", "device_time"),
        "projected_ms": Judged("lower"),
    }
    views = [
        View(
            table="opdumps",
            title="Dumps",
            columns="name status kind synthetic arch devices ops kernel_ns runs layers projected_ms gate diff change",
        ),
        View(
            table="opdumps_changes",
            title="Changes since the baseline",
            columns="name section op layers verdict old_ns new_ns delta_ns change differs shape",
            choices="name verdict",
        ),
        View(
            table="opdumps_ops",
            title="The last run's ops",
            columns="name op shape count kernel_ns share flops_percent dram_percent bound advice",
            choices="name category bound",
        ),
    ]

    def expand(self, section: list[DumpEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning.machine)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[DumpEntry]]:
        from infersweep.studies.opdumps.run import open_session

        return open_session(workspace)

    def draw(self, results: Results[DumpRow], folder: Path) -> None:
        from infersweep.studies.opdumps.plots import draw

        draw(results, folder)

    def write_tables(self, results: Results[DumpRow], folder: Path) -> None:
        super().write_tables(results, folder)
        for result in (result for result in results.cases if result.record.status == "ok"):
            own = folder / "opdumps" / slug(result.case.name)
            shutil.copytree(result.attachments, own)
            if (analysed_as := result.record.spec["name"]) != result.case.name:
                _retitle(own, analysed_as, result.case.name)
        changes = (row for row in _gathered(results, "diff.csv") if row["verdict"] != "unchanged" or row["differs"])
        write_table(folder / "tables/opdumps_changes.csv", ("name", *DIFF_COLUMNS, "synthetic"), changes)
        columns = ("name", *TOP_OPS_COLUMNS, "synthetic")
        write_table(folder / "tables/opdumps_ops.csv", columns, _gathered(results, "top_ops.csv"))

    def changed_parts(self, old: Path, new: Path) -> list[ChangedPart]:
        from infersweep.studies.opdumps.diff import Diff
        from infersweep.studies.opdumps.diff_text import findings_of
        from infersweep.studies.opdumps.samples import Samples

        diff = Diff(Samples.read(old / "ops.csv"), Samples.read(new / "ops.csv"))
        return [
            ChangedPart(
                title=each.what,
                metric="kernel_ns",
                unit="ns",
                old=each.old_ns,
                new=each.new_ns,
                words=each.in_words(),
                is_made_up_for=not diff.is_slower,
            )
            for each in findings_of(diff)
        ]

    def findings(self, results: Results[DumpRow]) -> list[str]:
        lines = []
        for result, row, _ in (each for each in results if each[1].status == "ok"):
            name = row.title
            passed = "The gate passed." if row.gate_misses == 0 else ""
            lines.append(
                " ".join(
                    filter(
                        None,
                        [f"{name}:", _costliest_op(result), row.headline, passed, row.gate_change, row.gate_warning],
                    )
                )
            )
            if row.diff == "not slower":
                lines.append(f"{name}: {_since_the_baseline(row)}")
            if row.invalid_ops:
                lines.append(f"{name}: the sums lack {counted(row.invalid_ops, 'op')} without a valid timing.")
        return lines

    def decisions(self, results: Results[DumpRow], findings: Sequence[str]) -> list[Decision]:
        changes = [
            Decision(
                question=SLOWER,
                finding=f"{row.title}: {_since_the_baseline(row)}",
                names=[row.name],
                pictures=self.pictures_of(row.name, "diff"),
                is_alarm=row.diff == "slower",
            )
            for row in results.good_rows
            if row.diff
        ]
        gates = [
            Decision(
                question=SLOWER,
                finding=_gate_misses(row),
                names=[row.name],
                pictures=self.pictures_of(row.name),
                is_alarm=True,
            )
            for row in results.good_rows
            if row.gate_misses
        ]
        return [*changes, *gates, *super().decisions(results, findings)]

    def problems(self, results: Results[DumpRow]) -> list[str]:
        gates = [_gate_misses(row) for row in results.good_rows if row.gate_misses]
        return gates + [f"{row.name}: {_since_the_baseline(row)}" for row in results.good_rows if row.diff == "slower"]


def _costliest_op(result: Result) -> str:
    from infersweep.studies.opdumps.op_kinds import stem

    ops = read_table(result.attachments / "by_op.csv")
    first = max((op for op in ops if op["share"]), key=lambda op: float(op["share"]), default=None)
    return f"{stem(first['op'])} takes {float(first['share']):.0%} of the kernels' time." if first else ""


def _gate_misses(row: DumpRow) -> str:
    failed = counted(row.gate_misses or 0, "gate check")
    return f"{row.name}: {failed} failed. See opdumps/{slug(row.name)}/gate.csv:" + "".join(
        f"\n    {miss}" for miss in row.misses
    )


def _since_the_baseline(row: DumpRow) -> str:
    largest = "".join(f"\n    {ns / 1e3:+,.1f} us: {words}" for _, words, ns in row.findings[:_SHOWN_FINDINGS])
    return f"{row.diff_verdict} The rest is in opdumps/{slug(row.name)}/diff.txt.{largest}"


def _gathered(results: Results[DumpRow], name: str) -> Iterator[Row]:
    """The rows of that file, from each dump that has it."""
    for result in results.cases:
        for row in read_table(result.attachments / name) if name in result.record.attachments else ():
            yield {"name": result.case.name} | {column: _as_read(cell) for column, cell in row.items()}


def _as_read(cell: str) -> str | float:
    """A negative number must not be written back as text, which would be escaped as a formula."""
    return float(cell) if re.fullmatch(r"-[\d.]+(e-?\d+)?", cell) else plain(cell)


def _retitle(folder: Path, old: str, new: str) -> None:
    """Two files begin with the name of the entry that they were made for. Renaming it analyses nothing again."""
    report, trace = folder / "report.txt", folder / "trace.json"
    report.write_bytes(new.encode() + report.read_bytes().removeprefix(old.encode()))
    before, after = (f'"args": {{"name": {json.dumps(name)[:-1]}'.encode() for name in (old, new))
    trace.write_bytes(trace.read_bytes().replace(before, after, 1))


STUDY = DumpStudy()
