"""Small op dumps, written as the profiler writes them."""

import csv

from infersweep.studies.opdumps.analysis import Analysis
from infersweep.studies.opdumps.config import DumpEntry
from infersweep.studies.opdumps.dump import read_dump

HEADINGS = {
    "op": "OP CODE",
    "type": "OP TYPE",
    "device": "DEVICE ID",
    "call": "GLOBAL CALL COUNT",
    "ns": "DEVICE KERNEL DURATION [ns]",
    "gap": "OP TO OP LATENCY [ns]",
    "spread": "DEVICE KERNEL FIRST TO LAST START [ns]",
    "trace": "METAL TRACE ID",
    "replay": "METAL TRACE REPLAY SESSION ID",
}


def op(name, ns=100, device=0, **cells):
    return {"op": name, "type": "tt_dnn_device", "device": device, "ns": ns, **cells}


def signpost(name):
    return {"op": name, "type": "signpost"}


def ops(names, **cells):
    return [op(name, **cells) for name in names]


def write_dump(path, rows):
    keys = list(dict.fromkeys(["op", "type", "device", "ns", *(key for row in rows for key in row)]))
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [[HEADINGS.get(key, key) for key in keys], *([row.get(key) for key in keys] for row in rows)]
        )
    return path


def analyse(*paths, **keys):
    entry = DumpEntry(name="test", path=list(paths), **keys)
    return Analysis(read_dump(entry.path, entry.start_signpost, entry.end_signpost), entry)


def layout(analysis):
    layers = analysis.structure.layers
    return layers.head_ops, layers.ops_per_layer, layers.count, layers.tail_ops
