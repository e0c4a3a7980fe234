"""Which tables the report shows, with which columns at first, and with which filters."""

import itertools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.outputs.tables import plain, stream_table

MAX_ROWS = 25_000


@dataclass(frozen=True)
class View:
    table: str
    title: str
    columns: str
    """Set apart by commas. A name stands for the first column that starts with it."""
    choices: str = ""
    bounds: dict[str, str] = field(default_factory=dict)
    """For a numeric column: `min` or `max`."""


TITLES = {
    "compare": "Comparison",
    "advice": "Advice",
    "matmul": "Matmuls",
    "serving": "Serving",
    "opdumps": "Op dumps",
    "memory": "Memory",
    "generate": "Whole models",
    "leaderboard": "Leaderboard",
}
VIEWS = {
    "compare": [
        View("compare", "Changes", "verdict,study,name,case,metric,old,new,unit,change,noise,reason", "verdict,study")
    ],
    "advice": [
        View("advice", "Answers", "name,shape,question,answer,low,high,limited_by,kind,assumptions", "question")
    ],
    "matmul": [
        View(
            "matmul",
            "Cases",
            "name,m,k,n,quantization,sparsity,compiled,status,kind,time_ms,speedup,speedup_low,speedup_high,sqnr_db",
            "name,quantization,sparsity,status,kind",
            {"speedup": "min", "sqnr_db": "min"},
        )
    ],
    "serving": [
        View(
            "serving",
            "Points",
            "name,phase,isl,concurrency,status,kind,ttft_ms,ttft_low_ms,ttft_high_ms,itl_ms,itl_low_ms,itl_high_ms,thpt",
            "name,phase,kind",
        ),
        View(
            "serving_estimates",
            "Estimates against measurements",
            "estimate,measurement,phase,isl,concurrency,estimated_ms,measured_ms,error,interpolated",
            "estimate,phase",
        ),
    ],
    "opdumps": [
        View("opdumps", "Dumps", "name,status,kind,synthetic,arch,devices,ops,kernel_ns,runs,layers,projected_ms,gate")
    ],
    "memory": [
        View(
            "memory",
            "Deployments",
            "name,model,device,tp,kv_dtype,status,kind,fits,max_batch_lb,max_batch_ub,max_context,kv_tokens",
            "model,device,fits",
        )
    ],
    "generate": [
        View(
            "generate",
            "Recipes",
            "name,recipe,dtype,status,kind,prefill_s,decode_tokens,decode_low,decode_high,weight_bytes,peak_memory,kl,top1",
            "name,recipe",
        )
    ],
    "leaderboard": [
        View(
            "leaderboard",
            "Runs",
            "machine,workload,rank,Model,Open LLM,Decode,Prefill,Memory,"
            "Precision,Quantization,Attention,Kernel,kl,pareto,kind",
            "machine,workload,Precision,Quantization,Attention,Kernel,pareto",
            {"Open LLM": "min", "Memory": "max"},
        ),
        View(
            "leaderboard_speedups",
            "Speed-ups",
            "machine,model,change,baseline,candidate,precision,prefill_speedup,decode_speedup,memory_ratio,note",
            "machine,change,candidate",
        ),
        View(
            "leaderboard_failures",
            "Published runs that failed",
            "cause,model,experiment,machine,reason",
            "cause,machine",
        ),
    ],
}


def table_data(view: View, path: Path) -> dict[str, Any] | None:
    """For report.js. A column lists each distinct cell once, which keeps a large table small."""
    if not path.exists():
        return None
    reader = stream_table(path)
    header, rows = next(reader), list(itertools.islice(reader, MAX_ROWS))
    total = len(rows) + sum(1 for _ in reader)
    if not rows:
        return None

    def named(starts: str) -> list[str]:
        wanted = filter(None, starts.split(","))
        return [
            start if start in header else next(name for name in header if name.startswith(start)) for start in wanted
        ]

    columns = {}
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        codes = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
        if any(codes):
            columns[name] = {"name": name, "values": [*map(plain, codes)], "codes": [*map(codes.get, cells)]}
    main = [name for name in named(view.columns) if name in columns]
    return {
        "table": view.table,
        "title": view.title,
        "total": total,
        "columns": [columns[name] for name in dict.fromkeys([*main, *columns])],
        "main": len(main),
        "choices": named(view.choices),
        "bounds": {named(start)[0]: end for start, end in view.bounds.items()},
    }
