"""A result as the cells of a table."""

from datetime import UTC, datetime

from infersweep.outputs.tables import Row
from infersweep.records.record import Result

PROVENANCE_COLUMNS = ("machine", "hardware", "versions", "measured_at", "record")


def common_cells(result: Result) -> Row:
    """What every table can say about a case, with its details and metrics under their own names."""
    case, record = result.case, result.record
    return {
        "study": record.study,
        "name": case.name,
        "case": case.label,
        "kind": record.kind,
        "status": record.status,
        "reason": record.reason,
        "note": " ".join(record.notes),
        "machine": record.machine,
        "hardware": str(record.host),
        "versions": ", ".join(f"{name} {version}" for name, version in record.versions.items() if version),
        "measured_at": datetime.fromtimestamp(record.started_at, UTC).isoformat(timespec="seconds"),
        "record": f"cases/{record.study}/{result.attachments.name}.json",
        **case.tags,
        **record.details,
        **{name: metric.value for name, metric in record.metrics.items()},
    }


def interval_cells(result: Result, metric: str, low: str, high: str) -> Row:
    found = result.record.metrics.get(metric)
    return {low: found.low, high: found.high} if found else {}
