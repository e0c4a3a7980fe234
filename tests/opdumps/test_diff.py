"""What changed between two dumps."""

import json
from dataclasses import replace

import pytest
from dumps import analyse, op, ops, write_dump
from edited_dumps import DUMPS, RealDump
from support import read_table, run_inline

from infersweep.cli import main
from infersweep.studies.opdumps.diff import Diff

BEFORE, REPEAT, AFTER = (
    f"opdumps/runs_and_pairs/bh_pairformer512_{name}.csv.gz" for name in ("before", "before_repeat", "after")
)
LAYER = {"Norm": 9, "Matmul": 60, "Rope": 5, "Sdpa": 40, "Add": 3, "Gelu": 7, "Conv": 90, "Mul": 4, "Cast": 2}


def model(edit=lambda layer, rows: rows, runs=2):
    layers = (
        edit(layer, [op(name, 1000 * us, **{"CORE COUNT": 8}) for name, us in LAYER.items()]) for layer in range(8)
    )
    return [op("Embed", 5000), *(row for layer in layers for row in layer), op("Sample", 8000)] * runs


def three_edits(layer, rows):
    rows[1] |= {"ns": 78_000, "CORE COUNT": 4}
    return [*rows[:2], *rows[3:6], op("Copy", 2000), *rows[6:]]


@pytest.fixture
def opdiff(tmp_path, capsys):
    """Gives the exit code, what was printed, and the rows of diff.csv."""

    def run(*dumps):
        paths = [
            write_dump(tmp_path / f"{n}.csv", each) if isinstance(each, list) else each for n, each in enumerate(dumps)
        ]
        code = main(["opdiff", *map(str, paths), "--out", str(tmp_path / "out"), "--name", "a", "--no-plots"])
        return code, capsys.readouterr().out, read_table(tmp_path / "out/opdumps/a/diff.csv")

    return run


def called(rows):
    return [
        (row["op"], row["verdict"], row["layers"], float(row["delta_ns"]))
        for row in rows
        if row["verdict"] != "unchanged"
    ]


def test_three_edits_in_every_layer_are_three_findings_that_add_up(opdiff):
    code, text, rows = opdiff(model(), model(three_edits))
    assert called(rows) == [
        ("Matmul_0", "slower", "all", 8 * 18_000),
        ("Rope_0", "removed", "all", 8 * -5000),
        ("Copy_0", "added", "all", 8 * 2000),
    ]
    assert sum(float(row["delta_ns"]) for row in rows) == 8 * 15_000
    assert code == 1
    assert text.startswith(f"A run is {120 / 1773:.1%} slower: 1.773 to 1.893 ms")
    assert "Matmul_0 in all 8 layers: 30% slower. Now cores 4 (was 8)." in text


def test_an_edit_in_one_layer_names_that_layer(opdiff):
    _, _, rows = opdiff(model(), model(lambda layer, rows: three_edits(layer, rows) if layer == 5 else rows))
    assert [(verdict, layers) for _, verdict, layers, _ in called(rows)] == [
        ("slower", "5"),
        ("removed", "5"),
        ("added", "5"),
    ]


def test_a_speed_up_passes_although_an_op_was_added(opdiff):
    code, text, _ = opdiff(model(three_edits), model())
    assert (code, "6.3% faster" in text) == (0, True)


def test_longer_gaps_in_a_replay_are_a_slow_down(opdiff):
    before, after = (ops("abcdef", ns=10_000, gap=gap, trace=0, replay=1) for gap in (600, 3000))
    code, text, _ = opdiff(before, after)
    assert (code, "gaps between a replay's ops" in text) == (1, True)


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        ([row | {"ns": ""} for row in model()], "too few to compare"),
        ([row | {"ns": ""} if row["op"] == "Conv" else row for row in model()], "41% of the baseline's time"),
        (model()[:46], "has 8 layers, and the new dump 5"),
        (ops("xyz"), "Only 0 of the 74 ops"),
    ],
    ids=["untimed", "partly untimed", "cut short", "another model"],
)
def test_a_damaged_dump_does_not_pass(tmp_path, capsys, new, cause):
    assert main(["opdiff", str(write_dump(tmp_path / "a.csv", model())), str(write_dump(tmp_path / "b.csv", new))]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda rows: rows[:100] + rows[101:],
        lambda rows: [*rows[:30], op("Upload", 50), *rows[30:]],
        lambda rows: rows[:-12],
    ],
    ids=["a lost row", "an op in the warm-up alone", "cut short"],
)
def test_one_damaged_run_does_not_make_all_the_runs_one(opdiff, damage):
    code, text, _ = opdiff(model(), damage(model()))
    assert (code, "Of 2 runs, 1 left out" in text) == (0, True)
    code, text, _ = opdiff(damage(model()), model(three_edits))
    assert (code, "Matmul_0 in all 8 layers: 30% slower" in text) == (1, True)


def test_a_run_that_lacks_its_end_does_not_pass_as_a_speed_up(gated, tmp_path, capsys):
    whole = [op(f"Op{number}", 10_000) for number in range(100)]
    old, new = write_dump(tmp_path / "a.csv", whole), write_dump(tmp_path / "b.csv", whole[:75])
    assert main(["opdiff", str(old), str(new)]) == 2
    assert "last ops are not in the new dump" in capsys.readouterr().err
    assert gated(old, new)[0] == 1


def swapped(layer, rows):
    return [rows[0], rows[2] | {"ns": 5001}, rows[1], *rows[3:]]


def on_the_host(layer, rows):
    return [rows[0], rows[1] | {"type": "python_fallback", "ns": ""}, *rows[2:]]


@pytest.mark.parametrize(
    ("edit", "code"),
    [(swapped, 0), (lambda layer, rows: [*rows, op("Copy", 100)] if layer == 3 else rows, 0), (on_the_host, 1)],
    ids=["two ops swapped", "a negligible op", "a fallback"],
)
def test_the_diff_and_the_gate_agree(opdiff, gated, tmp_path, edit, code):
    old, new = write_dump(tmp_path / "a.csv", model()), write_dump(tmp_path / "b.csv", model(edit))
    assert (opdiff(old, new)[0], gated(old, new)[0]) == (code, code)


def test_targets_for_fewer_layers_do_not_pass(gated, tmp_path):
    half = write_dump(tmp_path / "a.csv", model(lambda layer, rows: rows * (layer < 4)))
    code, text = gated(half, write_dump(tmp_path / "b.csv", model()))
    assert (code, "targets are for 4 layers, and the dump has 8" in text) == (1, True)


def test_another_setting_is_named_although_the_time_is_the_same(opdiff):
    code, text, _ = opdiff(model(), model(lambda layer, rows: [rows[0] | {"CORE COUNT": 2}, *rows[1:]]))
    assert (code, "Norm_0: now cores 2 (was 8)" in text) == (0, True)


def test_a_lone_spike_in_one_of_three_replays_is_no_slow_down(opdiff):
    def replays(spike):
        rows = [op(f"Op{at}", 10_000, trace=0, replay=replay) for replay in (1, 2, 3) for at in range(300)]
        rows[-5]["ns"] *= spike
        return rows

    code, text, _ = opdiff(replays(1), replays(100))
    assert (code, "lone spikes: 1 time" in text) == (0, True)


def test_a_baseline_fails_the_run_and_is_drawn(tmp_path):
    old, new = write_dump(tmp_path / "old.csv", model()), write_dump(tmp_path / "new.csv", model(three_edits))
    config = {"opdumps": [{"name": "decode", "path": new, "baseline": old}]}
    assert "Matmul_0 in all 8 layers: 30% slower" in run_inline(tmp_path, config, expect=1, plots=True)
    assert (tmp_path / "results/plots/opdumps/decode_diff.png").is_file()
    assert [row["delta_ns"] for row in read_table(tmp_path / "results/tables/opdumps_changes.csv")] == [
        "144000",
        "-40000",
        "16000",
    ]
    write_dump(old, model(three_edits))
    assert "unchanged" in run_inline(tmp_path, config)


def test_compare_names_the_ops_whatever_the_files_were_called(tmp_path, capsys):
    def slower(layer, rows):
        return [*rows[:-1], rows[-1] | {"ns": 2600}]

    for name, rows in (("monday", model()), ("tuesday", model(slower))):
        main(["opdump", str(write_dump(tmp_path / f"{name}.csv", rows)), "--out", str(tmp_path / name), "--no-plots"])
    assert main(["compare", str(tmp_path / "monday"), str(tmp_path / "tuesday")]) == 1
    assert "regression: tuesday: Cast_0 in all 8 layers: 30% slower" in capsys.readouterr().out


@pytest.fixture
def gated(tmp_path, capsys):
    """Gives the exit code and the text of a dump against another's generated targets."""

    def run(old, new, change=lambda targets: targets):
        main(["opdump", str(old), "--out", str(tmp_path / "old"), "--name", "a", "--no-plots"])
        targets = change(json.loads((tmp_path / "old/opdumps/a/targets.json").read_text()))
        (tmp_path / "targets.json").write_text(json.dumps(targets))
        capsys.readouterr()
        return main(["opdump", str(new), "--targets", str(tmp_path / "targets.json")]), capsys.readouterr().out

    return run


def test_generated_targets_name_only_the_edited_ops_and_fail_on_decides(gated, tmp_path):
    plain, edited = write_dump(tmp_path / "a.csv", model()), write_dump(tmp_path / "b.csv", model(three_edits))
    code, text = gated(plain, edited)
    assert code == 1
    assert "decoder-mid Matmul_0 kernel_duration is slower: 78,000 ns against 60,000. That is +30.0%" in text
    assert gated(edited, plain)[0] == 0
    assert gated(edited, plain, lambda targets: targets | {"fail_on": "any"})[0] == 1
    code, text = gated(edited, plain, lambda targets: {key: targets[key] for key in targets if key != "fail_on"})
    assert (code, "tt-metal's rules apply" in text) == (1, True)
    assert gated(plain, plain, lambda targets: json.loads(json.dumps(targets, sort_keys=True)))[0] == 0


def test_targets_of_another_model_do_not_pass_as_a_speed_up(gated, tmp_path):
    assert gated(write_dump(tmp_path / "a.csv", model()), write_dump(tmp_path / "b.csv", ops("xyz")))[0] == 1


def test_the_hosts_idle_time_is_no_target(gated, tmp_path):
    def replay(idle_ns):
        gaps = [idle_ns // 100, 600, 600, idle_ns, 600]
        return [op(name, 50_000, gap=gap, trace=0, replay=1) for name, gap in zip("abcde", gaps, strict=True)]

    assert (
        gated(write_dump(tmp_path / "a.csv", replay(200_000)), write_dump(tmp_path / "b.csv", replay(2_000_000)))[0]
        == 0
    )
    written = json.loads((tmp_path / "targets.json").read_text())["decoder-first"]
    assert [name for name, entry in written.items() if "op_to_op" in entry] == ["b_0", "c_0", "e_0"]


def test_the_real_repeat_passes_both_ways(samples, opdiff, gated):
    for old, new in ((BEFORE, REPEAT), (REPEAT, BEFORE)):
        code, _, rows = opdiff(samples / old, samples / new)
        assert (code, called(rows)) == (0, [])
        assert gated(samples / old, samples / new)[0] == 0


def test_the_real_speed_up_is_reported_with_its_ops(samples, opdiff, gated):
    """Its commit transposes in blocks of rows, which takes slices and concatenations."""
    code, text, rows = opdiff(samples / BEFORE, samples / AFTER)
    assert (code, text[:20]) == (0, "A run is 1.5% faster")
    assert {name.partition("Device")[0] for name, *_ in called(rows)} == {"Transpose", "Slice", "Concat"}
    assert gated(samples / BEFORE, samples / AFTER)[0] == 0
    assert opdiff(samples / AFTER, samples / BEFORE)[0] == gated(samples / AFTER, samples / BEFORE)[0] == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("../faults/inputs/dumps/capture_then_replay.csv", "capture_then_replay_matmuls_doubled.csv"),
        (
            "opdumps/runs_and_pairs/bh_2chip_llama8b_decode_trace.subset.csv.gz",
            "warmup_capture_replay_matmuls_doubled.csv",
        ),
    ],
)
def test_doubled_matmuls_in_a_real_replay_fail_and_are_named(samples, opdiff, gated, old, new):
    paths, matmuls = (
        (samples / old, samples / "../faults/inputs/dumps" / new),
        {f"MatmulDeviceOperation_{n}" for n in range(5)},
    )
    code, _, rows = opdiff(*paths)
    assert (code, {name for name, *_ in called(rows)}) == (1, matmuls)
    code, text = gated(*paths)
    assert (code, {line.split()[1] for line in text.splitlines() if "kernel_duration is slower" in line}) == (
        1,
        matmuls,
    )


def test_single_real_runs_of_unchanged_code_raise_no_alarm(samples):
    runs = [
        replace(own, kernel_ns=own.kernel_ns[[run]])
        for own in (analyse(samples / name).samples for name in (BEFORE, REPEAT))
        for run in range(4)
    ]
    diffs = [Diff(old, new) for old in runs[:4] for new in runs[4:]]
    assert [change for diff in diffs for change in diff.changes if change.is_called] == []


@pytest.fixture(scope="module")
def real_dumps(samples):
    return [RealDump(samples / "opdumps", name) for name in DUMPS]


@pytest.mark.slow
def test_planted_edits_are_found_exactly(real_dumps):
    trials = [real_dumps[seed % len(real_dumps)].trial(seed, edits=1 + seed % 3) for seed in range(200)]
    assert sum(made == found for made, found, _ in trials) >= 190


def test_noise_alone_raises_at_most_one_alarm_in_a_hundred(real_dumps):
    trials = [real_dumps[seed % len(real_dumps)].trial(1000 + seed, edits=0) for seed in range(100)]
    assert sum(bool(found) or diff.is_slower for _, found, diff in trials) <= 1
