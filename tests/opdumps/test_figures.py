"""Merging, per-instance figures, the projection and the roofline."""

import math

import pytest
from dumps import analyse, op, ops, write_dump

from infersweep.errors import InputError


def merged(analysis):
    return [
        (name, None if math.isnan(ns) else ns)
        for name, ns in zip(analysis.ops.name.tolist(), analysis.ops.kernel_ns, strict=True)
    ]


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        ("A", "nan", 5, 5),
        ("A", 5, "", 5),
        ("A", "900", "1000", 1000),
        ("A", "-", "-", None),
        ("A", "oops", 7, 7),
        ("AllGather", "900", "-", 900),
        ("AllToAllDispatchDeviceOperation", 10, 30, 20),
        ("AllBroadcastDeviceOperation", 10, 30, 20),
        ("Matmul_RS", 10, 30, 20),
        ("DispatchDeviceOperation", 10, 30, 20),
        ("PostCombineReduce", 10, 30, 30),
    ],
)
def test_collectives_take_the_mean_and_other_ops_the_slowest(of, name, first, second, expected):
    assert merged(of([op(name, first, 0), op(name, second, 1)])) == [(name, expected)]


@pytest.mark.parametrize("lossy", [0, 1])
@pytest.mark.parametrize("calls", ["none", "by one", "shared", "encoded"])
def test_a_lost_row_shifts_nothing(of, lossy, calls):
    rows = [
        op(name, ns, device) for device in (0, 1) for ns, name in enumerate("ABC", 1) if (device, name) != (lossy, "B")
    ]
    for index, row in enumerate(rows):
        row["call"] = {"none": "", "by one": index, "shared": row["ns"], "encoded": 1024 * row["ns"] + row["device"]}[
            calls
        ]
    analysis = of(rows)
    assert merged(analysis) == [("A", 1), ("B", 2), ("C", 3)]
    assert "1 ops have no row on some of the chips." in analysis.notes()


def test_call_counts_tell_which_of_two_like_ops_was_lost(of):
    assert merged(of([op("M", 10, 0, call=1024), op("M", 100, 0, call=2048), op("M", 100, 1, call=2049)])) == [
        ("M", 10),
        ("M", 100),
    ]


def test_untraced_ops_between_replays_stay_in_their_place(of):
    steps = [("a", 1, None), ("a", 2, 1), ("copy", 3, None), ("a", 2, 2), ("read", 4, None)]
    rows = [
        op(name, 1, chip, call=1024 * number + chip, trace=replay and 0, replay=replay)
        for name, number, replay in steps
        for chip in (0, 1)
    ]
    assert of(rows).ops.name.tolist() == ["a", "a", "copy", "a", "read"]


def test_several_files_are_several_hosts(tmp_path):
    paths = [
        write_dump(tmp_path / f"{ns}.csv", [op("AllReduce", ns, 3, call=1027), op("B", ns, 3, call=2051)])
        for ns in (10, 30)
    ]
    analysis = analyse(*paths)
    assert merged(analysis) == [("AllReduce", 20), ("B", 30)]
    assert [(chip["device"], chip["kernel_ns"]) for chip in analysis.chips()] == [("0:3", 20), ("1:3", 60)]
    assert analysis.totals("op")[0]["imbalance_ns"] == 20


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"op": "(torch) add", "type": "python_fallback"}], "no device ops"),
        ([op("a"), op("b", device="")], "no DEVICE ID.*row 2"),
    ],
)
def test_a_dump_without_usable_rows_says_so(of, rows, message):
    with pytest.raises(InputError, match=message):
        of(rows)


def test_corrupt_timings_and_the_gaps_that_they_spoil_are_left_out(of):
    analysis = of(
        [
            op("a", 10, gap=0),
            op("b", 7e9, gap=-7e9),
            op("c", 20, gap=6e9),
            op("d", -5),
            op("e", ""),
            op("f", 30, gap=-4),
        ]
    )
    assert (analysis.corrupt_rows, analysis.blank_rows, analysis.invalid_ops) == (2, 1, 3)
    assert sum(row["kernel_ns"] or 0 for row in analysis.totals("op")) == 60
    assert analysis.gap_ns == 0


def test_an_instance_with_a_missing_timing_is_kept_and_flagged(of):
    rows = [op("H"), *ops("abcde"), op("a", ""), *ops("bcde"), op("a", 5), *ops("bcde")]
    row = next(row for row in of(rows).instances if row["section"] == "mid")
    assert [row[key] for key in ("op", "layers", "timed", "kernel_avg_ns", "kernel_min_ns", "kernel_max_ns")] == [
        "a_0",
        2,
        1,
        5,
        5,
        5,
    ]


@pytest.mark.parametrize(("cells", "gap_ns"), [({"gap": 1000}, 1000), ({"gap": 10**9}, 0)])
def test_the_projection_repeats_the_middle_layers_and_leaves_out_host_gaps(of, cells, gap_ns):
    rows = [
        op("H", 7000, **cells),
        *ops("abcde", ns=3000, **cells),
        *ops("abcde" * 2, ns=2000, **cells),
        op("T", 9000, **cells),
    ]
    projection = of(rows, full_layers=80, batch_size=32, overhead_us=300).projection
    expected_ms = (7000 + 15_000 + 79 * 10_000 + 9000 + (80 * 5 + 1) * gap_ns + 300_000) / 1e6
    assert (projection.latency_ms, projection.tokens_per_s) == pytest.approx((expected_ms, 32_000 / expected_ms))


def test_there_is_no_projection_from_a_layer_with_a_hole(of):
    assert of([op("a"), op("b", "")], full_layers=8).projection is None


def matmul(name="Matmul", ns=10_000, attributes="", weight=(1, 1, 1024, 2048, "BFLOAT8_B", "DRAM")):
    cells = {"MATH FIDELITY": "HiFi4", "CORE COUNT": 8, "ATTRIBUTES": attributes, "DEVICE ARCH": "wormhole_b0"}
    tensors = {
        "INPUT_0": (1, 1, "32[19]", 1024, "BFLOAT16", "L1"),
        "INPUT_1": weight,
        "OUTPUT_0": (1, 1, 32, 2048, "BFLOAT16", "L1"),
    }
    for tensor, values in tensors.items():
        cells |= {
            f"{tensor}_{part}": value for part, value in zip([*"WZYX", "DATATYPE", "MEMORY"], values, strict=True)
        }
    return op(name, ns, **cells)


FLOPS = 2 * 32 * 1024 * 2048
WEIGHT_BYTES = 32 * 64 * 1088  # 32 x 64 tiles.


@pytest.mark.parametrize(
    ("row", "keys", "flops", "dram_bytes"),
    [
        (matmul(), {}, FLOPS, WEIGHT_BYTES),
        (
            matmul(attributes="{'transpose_b': 'true'}", weight=(1, 1, 2048, 1024, "BFLOAT4_B", "DRAM")),
            {},
            FLOPS,
            32 * 64 * 576,
        ),
        (
            matmul("SparseMatmul", attributes="{'nnz': '3'}", weight=(1, 8, 1024, 2048, "BFLOAT8_B", "DRAM")),
            {},
            3 * FLOPS,
            3 * WEIGHT_BYTES,
        ),
        (
            matmul("SparseMatmul", weight=(1, 8, 1024, 2048, "BFLOAT8_B", "DRAM")),
            {"active_experts": 2},
            2 * FLOPS,
            2 * WEIGHT_BYTES,
        ),
        (matmul("SparseMatmul"), {}, math.nan, math.nan),
        (matmul(weight=(1, 1, 1024, 2048, "NEW_TYPE", "DRAM")), {}, FLOPS, math.nan),
    ],
)
def test_work_follows_from_the_shapes_and_an_unknown_costs_one_figure(of, row, keys, flops, dram_bytes):
    figures = of([row], **keys).efficiency
    assert (figures["flops"][0], figures["dram_bytes"][0]) == pytest.approx((flops, dram_bytes), nan_ok=True)


@pytest.mark.parametrize(
    ("row", "bound", "advice"),
    [
        (matmul(ns=20_000), "FLOP", "Spread it over more cores. Try HiFi2"),
        (
            matmul(ns=100_000, attributes="in0_block_w=1;out_subblock_h=1;out_subblock_w=1"),
            "SLOW",
            "in0_block_w to 2 or more. Raise the output",
        ),
        (matmul(ns=11_000, attributes="MultiCastDRAMShardedProgramConfig"), "BOTH", "narrower weight type"),
        (
            matmul(ns=20_000, weight=(1, 1, 1024, 2048, "BFLOAT16", "DRAM")) | {"CORE COUNT": 64},
            "DRAM",
            "Shard the weights",
        ),
    ],
)
def test_the_bound_and_advice(of, row, bound, advice):
    figures = of([row]).efficiency
    assert figures["bound"][0] == bound
    assert advice in figures["advice"][0]


def test_a_duplicated_row_and_a_host_that_counts_differently_double_nothing(tmp_path):
    def host(first):
        rows = [(name, number, chip) for number, name in enumerate("ABCD", first) for chip in (0, 1)]
        return [
            op(name, 5, chip, call=1024 * number + chip, **{"DEVICE FW START CYCLE": number})
            for name, number, chip in rows
        ]

    doubled = write_dump(tmp_path / "doubled.csv", host(1)[:3] + host(1)[2:])
    assert analyse(doubled).ops.name.tolist() == list("ABCD")
    assert analyse(doubled, write_dump(tmp_path / "other.csv", host(101))).ops.name.tolist() == list("ABCD")
