"""The capacity study."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.execution.worker import RunCase, Workspace
from infersweep.records.cases import Case, Expansion
from infersweep.records.record import Record
from infersweep.records.results import PROVENANCE_COLUMNS, HandedRows, Result, Results, by_entry
from infersweep.studies.capacity import cases
from infersweep.studies.capacity.config import CapacityEntry
from infersweep.studies.capacity.derived import with_decisions
from infersweep.studies.capacity.rows import CapacityRow
from infersweep.studies.capacity.spec import CapacitySpec
from infersweep.studies.decisions import DEPLOYMENT, Decision
from infersweep.studies.handover import MixedPointsWanted
from infersweep.studies.study import Entries, Judged, NoiseKind, Planning, Study, View
from infersweep.traffic.config import PERCENTILE_FIGURES, Slo

# fmt: off
_COLUMNS = (
    "name", "candidate", "device", "tp", "pp", "dp", "ep", "rank", "status", "kind", "basis",
    "max_rate_per_s", "max_rate_low_per_s", "max_rate_high_per_s", "limited_by", "bottleneck",
    "requests_per_s", "replicas", "replicas_likely", "replicas_fewest", "replicas_pooled", "cards", "cost_per_hour",
    "cost_per_mtok", "cost_low_per_mtok", "cost_high_per_mtok", "verified", "reason", "note",
    "limits", "predicted_rate_per_s", "saturation_per_s", "cards_per_replica", "price_per_hour", "mean_output_tokens",
    "max_num_seqs", "max_batched_tokens", "max_kv_tokens", "command", "case", *PROVENANCE_COLUMNS,
)
# fmt: on


class CapacityStudy(Study[Entries[CapacityEntry], CapacitySpec, CapacityRow]):
    name = "capacity"
    title = "Capacity"
    question = DEPLOYMENT
    main_plots = ("cost", "latency")
    description = "The cheapest deployment that holds some traffic, predicted by a simulator and checked by load tests."
    reads = ("serving",)
    columns = _COLUMNS
    more_tables = ("capacity_points",)
    intervals = {
        **{figure.name: figure.interval for figure in PERCENTILE_FIGURES},
        "max_rate_per_s": ("max_rate_low_per_s", "max_rate_high_per_s"),
        "cost_per_mtok": ("cost_low_per_mtok", "cost_high_per_mtok"),
    }
    metrics = {"max_rate_per_s": Judged("higher", "timing")}
    views = [
        View(
            table="capacity",
            title="Deployments",
            columns="name candidate device tp pp dp ep rank basis max_rate_per_s max_rate_low max_rate_high replicas "
            "cards cost_per_hour cost_per_mtok limited_by verified",
            choices="name candidate device basis",
        ),
        View(
            table="capacity_points",
            title="Predicted and measured latency",
            columns="name case rate_per_s slo_met measured_slo_met ttft_p50_ms measured_ttft_p50_ms ttft_p99_ms "
            "measured_ttft_p99_ms tpot_p50_ms measured_tpot_p50_ms",
            choices="name candidate",
        ),
    ]

    def wishes(self, section: list[CapacityEntry]) -> Sequence[object]:
        return [MixedPointsWanted(each.serving) for entry in section for each in entry.candidates if each.serving]

    def expand(self, section: list[CapacityEntry], planning: Planning) -> Expansion:
        return cases.expand(section, planning)

    def follow_ups(self, placeholder: Case, record: Record) -> list[Case]:
        return cases.follow_ups(placeholder, record)

    def open_session(self, workspace: Workspace) -> AbstractContextManager[RunCase[CapacitySpec]]:
        from infersweep.studies.capacity.run import open_session

        return open_session(workspace)

    def results_of(self, found: Sequence[Result], handed: HandedRows, output_dir: Path) -> Results[CapacityRow]:
        return super().results_of(with_decisions(found), handed, output_dir)

    def derive(self, result: Result) -> Result:
        if result.case.spec["role"] != "load test" or result.record.status != "ok":
            return result
        from infersweep.servers.load_notes import judged

        return replace(result, record=judged(result.record, result.attachments, _slo_of(result)))

    def cells(self, result: Result) -> dict[str, Any]:
        spec, slo = result.case.spec, _slo_of(result)
        asked = {"rates": spec.get("workload", {}).get("rates"), "limits": slo.in_words() if slo.limits else None}
        return {"role": spec["role"]} | asked | super().cells(result)

    def write_tables(self, results: Results[CapacityRow], folder: Path) -> None:
        from infersweep.studies.capacity.table import write

        write(results, self.columns, folder)

    def draw(self, results: Results[CapacityRow], folder: Path) -> None:
        from infersweep.studies.capacity.plots import draw

        draw(results, folder)

    def findings(self, results: Results[CapacityRow]) -> list[str]:
        from infersweep.studies.capacity.findings import findings

        return list(findings(results.rows))

    def decisions(self, results: Results[CapacityRow], findings: Sequence[str]) -> list[Decision]:
        from infersweep.studies.capacity.findings import answer

        decisions = []
        for name, rows in by_entry(results.rows).items():
            has_rivals = sum(bool(row.rank) for row in rows) > 1
            pictures = self.pictures_of(name, "cost" if has_rivals else "latency")
            if finding := answer(rows):
                decisions.append(Decision(question=self.question, finding=finding, names=[name], pictures=pictures))
        return decisions

    def noise_kind(self, result: Result, metric: str) -> NoiseKind | None:
        """Two runs may pick different options, so only each option's own rate is compared."""
        return "timing" if metric in self.metrics and result.case.spec["role"] == "prediction" else None


def _slo_of(result: Result) -> Slo:
    return Slo.model_validate(result.case.tags["slo"])


STUDY = CapacityStudy()
