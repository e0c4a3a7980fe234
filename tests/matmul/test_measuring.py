"""Real torchao kernels on the CPU, through the worker."""

import json
import math

import pytest
import torch
from support import QUICK, matmul_config, measure, measure_inline, read_table

from infersweep.errors import CaseFailed
from infersweep.measuring.devices import Device
from infersweep.outputs import plotting
from infersweep.recipes.names import parse_recipe
from infersweep.studies.matmul import accuracy, comparisons, profiling

K = N = 1024
# Bits for each weight, from each format's definition, and SQNR in dB from separate runs of torchao on Gaussian weights.
EXPECTED = {
    "baseline": (16, 55.6, "measured"),
    "int8wo": (8 + 40 / K, 41.7, "measured"),
    "int8dq": (8 + 40 / K, 38.9, "measured"),
    "int4wo-32": (4 + 32 / 32, 22.1, "measured"),
    "int4wo-32-hqq": (4 + 32 / 32, 22.4, "measured"),
    "int4wo-128": (4 + 32 / 128, 20.0, "measured"),
    "float8wo": (8 + 32 / K, 31.6, "measured"),
    "intxwo-4-32-asym": (8 + 24 / 32, 22.0, "emulated"),
    "int8_dynamic_activation_intx_weight-4-32-true": (8 + 24 / 32, 22.0, "emulated"),
    "mxfp8": (8 + 8 / 32, 28.5, "emulated"),
    "mxfp4": (4 + 8 / 32, 15.7, "emulated"),
    "nvfp4": (4 + 8 / 16, 20.4 - 3.0, "emulated"),  # Rounding the activations too doubles the noise.
}
HOSTILE = "=$\\frac{x$ ../<b>"


def entry(name, shape, recipes, **keys):
    return {
        "name": name,
        "matrix_shapes": [{"name": "custom", "shapes": [shape]}],
        "quantization_config_recipe_names": recipes,
        **keys,
    }


@pytest.fixture(scope="module")
def figures():
    """Each plot that is saved, by the stem of its file's name."""
    saved, save = {}, plotting.save

    def keep(figure, path):
        saved[path.stem] = figure
        save(figure, path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plotting, "save", keep)
        yield saved


@pytest.fixture(scope="module")
def folder(tmp_path_factory, figures):
    folder = tmp_path_factory.mktemp("measuring")
    entries = [
        entry("recipes", [8, K, N], list(EXPECTED)),
        entry(
            "sparse",
            [8, 512, 512],
            ["baseline"],
            high_precision_dtype="float32",
            sparsity_config_recipe_names=["block", "2:4"],
        ),
        entry("block", [2, 128, 1], ["int8wo"], model_type="transformer_block"),
        entry("misfit", [1, 576, 576], ["int4wo-128"]),
        entry("compiled", [4, 256, 128], ["int8wo"], use_torch_compile=True),
        entry(HOSTILE, [4, 256, 128], ["baseline", "int8wo"], model_type="ln_linear_gelu", enable_profiler=True),
        entry("memory", [4, 256, 128], ["baseline"], enable_memory_profiler=True, high_precision_dtype="float32"),
    ]
    measure(folder, {"model_params": entries, "timing": QUICK})
    return folder / "results"


def rows_of(folder, name):
    return [row for row in read_table(folder / "tables/matmul.csv") if row["name"].lstrip("'") == name]


@pytest.mark.parametrize("recipe", EXPECTED)
def test_a_recipe_has_its_formats_size_and_accuracy(folder, recipe):
    (row,) = [row for row in rows_of(folder, "recipes") if row["quantization"] == recipe]
    bits, sqnr_db, kind = EXPECTED[recipe]
    assert int(row["weight_bytes"]) * 8 / (K * N) == pytest.approx(bits, abs=0.005)
    assert float(row["sqnr_db"]) == pytest.approx(sqnr_db, abs=0.7)
    assert row["kind"] == kind


def test_figures_follow_from_the_raw_samples(folder):
    row = rows_of(folder, "recipes")[0]
    samples = json.loads((folder / row["record"]).read_text())["samples"]
    candidate_s, baseline_s = (torch.tensor(samples[arm], dtype=torch.float64) for arm in ("candidate_s", "baseline_s"))
    time_s = candidate_s.quantile(0.5).item()
    assert float(row["time_ms"]) == pytest.approx(time_s * 1e3)
    assert float(row["speedup"]) == pytest.approx((baseline_s / candidate_s).quantile(0.5).item())
    assert float(row["speedup_low"]) < float(row["speedup"]) < float(row["speedup_high"])
    assert float(row["tflops"]) == pytest.approx(2 * 8 * K * N / time_s / 1e12)
    assert float(row["gbps"]) == pytest.approx(2 * (K * N + 8 * K + 8 * N) / time_s / 1e9)
    shares = float(row["tflops"]) / float(row["peak_tflops"]), float(row["gbps"]) / float(row["peak_gbps"])
    assert float(row["roofline_share"]) == pytest.approx(max(shares), rel=1e-5)
    assert (row["cache"], row["stopped_by"]) == ("cold", "budget")


def test_the_cpu_runs_the_packed_int4_kernel(folder):
    assert "_weight_int4pack_mm_for_cpu" in rows_of(folder, "recipes")[3]["kernels"]


def test_a_sparse_kernel_is_judged_on_its_pruned_weight(folder):
    dense, block, semi = rows_of(folder, "sparse")
    assert semi["status"] == "skipped"
    if not torch.backends.mkl.is_available():
        pytest.skip("block sparsity on a CPU needs MKL")
    assert float(block["sqnr_db"]) > 100
    assert float(block["pruning_sqnr_db"]) == pytest.approx(10 * math.log10(2), abs=0.4)  # Half of the energy is lost.
    assert int(block["weight_bytes"]) == pytest.approx(int(dense["weight_bytes"]) / 2, rel=0.01)


def test_a_blocks_flops_match_torchs_counter(folder):
    from torch.utils.flop_counter import FlopCounterMode
    from torchao.testing.model_architectures import TransformerBlock

    with FlopCounterMode(display=False) as counter:
        TransformerBlock(128, dtype=torch.float32)(torch.randn(2, 16, 128))
    (row,) = rows_of(folder, "block")
    assert float(row["tflops"]) * float(row["time_ms"]) * 1e9 == pytest.approx(counter.get_total_flops(), rel=1e-5)


def test_a_shape_that_would_stay_unquantized_gets_no_time(folder):
    (row,) = rows_of(folder, "misfit")
    assert (row["status"], row["time_ms"]) == ("skipped", "")


def test_the_compiled_row_runs_other_kernels_to_the_same_accuracy(folder):
    eager, compiled = rows_of(folder, "compiled")
    assert (eager["compiled"], compiled["compiled"]) == ("False", "True")
    assert "copy" in eager["kernels"]
    assert "copy" not in compiled["kernels"]
    assert float(compiled["sqnr_db"]) == pytest.approx(float(eager["sqnr_db"]), abs=1)


def test_profiles_hold_three_calls_and_the_peak_is_the_output(folder):
    trace = json.loads((folder / rows_of(folder, HOSTILE)[0]["profiler_json_path"]).read_text())
    assert sum(event.get("name") == "aten::linear" for event in trace["traceEvents"]) == 3
    (row,) = rows_of(folder, "memory")
    # In float32, since some CPUs' bfloat16 kernels also hold a repacked copy of the weight.
    assert 4 * 128 * 4 <= int(row["peak_memory_bytes"]) < 256 * 128 * 4
    assert (folder / row["memory_profile_path"]).exists()


def test_the_peak_is_the_most_that_a_call_holds_at_once(tmp_path):
    def call():
        held = torch.empty(1024, dtype=torch.uint8)
        for size_bytes in (4096, 2048):
            torch.empty(size_bytes, dtype=torch.uint8)
        return held

    assert profiling.save_memory_profile(call, Device("cpu", "any"), tmp_path) == 1024 + 4096


@pytest.mark.parametrize(
    ("plot", "question", "x_label", "y_label"),
    [
        ("speedup_vs_m", "Where does a recipe stop paying?", "M x K x N", "Speed-up"),
        ("heatmap", "Which recipe speeds up which shape?", "", "M x K x N"),
        ("speedup_vs_sqnr", "What does the speed cost in accuracy?", "SQNR", "Speed-up"),
        ("roofline", "How close to the device's limits?", "FLOP per byte", "TFLOP/s"),
    ],
)
def test_every_entry_with_a_figure_has_its_labelled_plots(folder, figures, plot, question, x_label, y_label):
    paths = list(folder.glob(f"plots/matmul/*_{plot}.png"))
    rows = [row for row in read_table(folder / "tables/matmul.csv") if row["status"] == "ok"]
    if plot == "speedup_vs_sqnr":  # An exact result, such as float32's, has no place on that axis.
        rows = [row for row in rows if math.isfinite(float(row["sqnr_db"]))]
    assert len(paths) == len({row["name"] for row in rows}) >= 5
    for path in paths:
        assert figures[path.stem].get_suptitle() == question
        for axes in figures[path.stem].axes:
            assert axes.get_xlabel().startswith(x_label)
            assert axes.get_ylabel().startswith(y_label)


def points_by_legend(figure):
    """Each series' only point, as x, y and the two ends of its bar. A reader finds it by colour and marker."""
    (axes,), (legend,) = figure.axes, figure.legends
    names = {
        (handle.get_color(), handle.get_marker()): text.get_text()
        for handle, text in zip(legend.legend_handles, legend.get_texts(), strict=True)
    }
    points = {}
    for line, _, (bars,) in axes.containers:
        (point,), (bar,) = line.get_xydata(), bars.get_segments()
        points[names[line.get_color(), line.get_marker()]] = [*point, *bar[:, 1]]
    return points


def test_the_plotted_points_and_bars_are_the_tables_figures(folder, figures):
    by_shape, by_sqnr, roofline = (
        points_by_legend(figures[f"recipes_{plot}"]) for plot in ("speedup_vs_m", "speedup_vs_sqnr", "roofline")
    )
    assert len(by_shape) == len(by_sqnr) == len(roofline) == len(EXPECTED)
    for row in rows_of(folder, "recipes"):
        name = row["quantization"] + (" (emulated)" if row["kind"] == "emulated" else "")
        speedup = [float(row[column]) for column in ("speedup", "speedup_low", "speedup_high")]
        tflops = [2 * 8 * K * N / float(row[column]) / 1e9 for column in ("time_ms", "time_high_ms", "time_low_ms")]
        assert by_shape[name][1:] == pytest.approx(speedup, rel=1e-5)
        assert by_sqnr[name] == pytest.approx([float(row["sqnr_db"]), *speedup], rel=1e-5)
        assert roofline[name] == pytest.approx([float(row["flops_per_byte"]), *tflops], rel=1e-5)


def test_the_heat_map_shows_each_speed_up_under_its_recipe(folder, figures):
    (axes,) = figures["recipes_heatmap"].axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [f"8 x {K} x {N}"]
    columns = {label.get_text(): label.get_position()[0] for label in axes.get_xticklabels()}
    cells = {text.get_position()[0]: text.get_text() for text in axes.texts}
    for row in rows_of(folder, "recipes"):
        cell = cells[columns[plotting.shorten(row["quantization"], 36)]]
        assert float(cell.strip("≈x*")) == pytest.approx(float(row["speedup"]), abs=0.0051)
        assert cell.startswith("≈") == (float(row["speedup_low"]) <= 1 <= float(row["speedup_high"]))
    assert "skipped" in [text.get_text() for text in figures["sparse_heatmap"].axes[0].texts]


def test_results_csv_repeats_each_figure_and_lists_skips(folder):
    rows = read_table(folder / "results.csv")
    (speedup,) = [row for row in rows if row["name"] == "block" and row["metric"] == "speedup"]
    (wide,) = rows_of(folder, "block")
    assert [speedup[key] for key in ("value", "low", "high")] == [
        wide[key] for key in ("speedup", "speedup_low", "speedup_high")
    ]
    assert [row["status"] for row in rows if row["name"] == "misfit"] == ["skipped"]


def test_model_types_are_compared_on_the_same_shape_and_recipe(folder):
    rows = read_table(folder / "tables/matmul_by_model_type.csv")
    group = [row for row in rows if (row["k"], row["quantization"], row["compiled"]) == ("256", "int8wo", "False")]
    assert {row["model_type"] for row in group} == {"linear", "ln_linear_gelu"}
    assert [row["rank"] for row in group] == ["1", "2"]


def test_overlapping_intervals_tie_and_emulated_timings_are_not_ranked():
    def row(recipe, speedup, kind="measured"):
        fixed = dict.fromkeys(comparisons.columns("recipe"), "")
        figures = {"speedup": speedup, "speedup_low": speedup - 0.1, "speedup_high": speedup + 0.1}
        return fixed | figures | {"quantization": recipe, "record": recipe, "status": "ok", "kind": kind}

    ranked = comparisons.compare([row("a", 1), row("b", 9, "emulated"), row("c", 2), row("d", 2.1)], "recipe")
    assert [(each["quantization"], each["verdict"]) for each in ranked] == [
        ("d", "tied for best"),
        ("c", "tied for best"),
        ("a", "behind"),
        ("b", "not ranked"),
    ]


def test_training_times_three_products_and_skips_inference_recipes(tmp_path):
    config = matmul_config(
        ["baseline", "float8dq-row", "int8wo"], [[16, 64, 32]], {"benchmark_mode": "training"}, enable_profiler=True
    )
    baseline, float8, int8 = measure_inline(tmp_path, config)
    trace = json.loads((tmp_path / "results" / baseline["profiler_json_path"]).read_text())
    assert sum(event.get("name") == "aten::mm" for event in trace["traceEvents"]) == 3 * 3
    assert float(baseline["tflops"]) * float(baseline["time_ms"]) * 1e9 == pytest.approx(3 * 2 * 16 * 64 * 32, rel=1e-5)
    assert (float8["kind"], int8["status"]) == ("emulated", "skipped")
    assert float(float8["sqnr_db"]) == pytest.approx(28.7, abs=1.5)


def test_a_shape_too_large_for_memory_is_a_failed_row(tmp_path):
    (row,) = measure_inline(tmp_path, matmul_config(["baseline"], [[1, 2**22, 2**22]]), expect=1, plots=True)
    assert row["reason"].startswith("Out of memory")


@pytest.mark.parametrize("output", [torch.zeros(8, 64), torch.full((8, 64), math.nan), torch.ones(8, 64)])
def test_a_wrong_result_is_never_timed(output):
    sqnr_db = accuracy.sqnr_db(torch.randn(8, 64), output)
    with pytest.raises(CaseFailed, match="wrong result"):
        accuracy.require_plausible(sqnr_db, parse_recipe("int4wo-32"), 8 * 64)
