import pytest

from infersweep.errors import CaseSkipped
from infersweep.measuring.devices import Device
from infersweep.recipes import kernels
from infersweep.recipes.names import parse_recipe
from infersweep.recipes.slow_paths import Use


def card(sm, multiprocessors=132):
    return Device("cuda", "card", 0, sm=sm, multiprocessors=multiprocessors) if sm else Device("cpu", "cpu")


def use(name, sm, rows, is_compiled, dtype="bfloat16"):
    kernel = kernels.choose_kernel(parse_recipe(name), None, card(sm), dtype)
    return Use(kernel=kernel, device=card(sm), dtype=dtype, rows=range(rows, rows + 1), is_compiled=is_compiled)


@pytest.mark.parametrize(
    ("slow", "cure", "fast"),
    [
        (("int8dq", 90, 256, False), "can time it compiled", ("int8dq", 90, 256, True)),
        (("int8dq", 90, 16, False), "multiplies in float32", ("int8dq", None, 16, False)),
        (("int4wo-128", 90, 256, True), "use float8dq-int4", ("int4wo-128", 90, 1, True)),
        (("int4wo-128", 100, 256, True), "use nvfp4", ("int4wo-128", None, 256, True)),
        (("float8wo", 80, 1, True), "Use int8wo", ("float8wo", 89, 1, True)),
        (("nvfp4", 100, 256, True), "PyTorch's own index", ("mxfp8", 100, 256, True)),
        (("int4wo-32", None, 1, False, "float32"), "faster in bfloat16", ("int4wo-32", None, 1, False)),
    ],
)
def test_a_known_slow_path_names_its_cure(slow, cure, fast):
    assert cure in " ".join(use(*slow).notes())
    assert use(*fast).notes() == []


def test_pypis_empty_mslk_does_not_count(tmp_path, monkeypatch):
    (tmp_path / "mslk-0.0.0.dist-info").mkdir()
    (tmp_path / "mslk-0.0.0.dist-info/METADATA").write_text("Name: mslk\nVersion: 0.0.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CaseSkipped, match="The mslk on PyPI is empty"):
        use("float8dq-int4", 90, 1, False)


def test_with_mslk_rowwise_float8_is_named_as_its_kernel(tmp_path, monkeypatch):
    (tmp_path / "mslk.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert [use("float8dq-row", sm, 1, True).kernel.name for sm in (89, 90)] == ["float8-row", "float8-row-mslk"]


def test_compiled_int8_for_few_rows_needs_autotuning_on_a_large_card():
    kernel = use("int8dq", 89, 1, True).kernel
    kernels.require_rows_fit(kernel, None, 17, card(89), "default")
    kernels.require_rows_fit(kernel, None, 1, card(89), "max-autotune")
    for device, mode in ((card(89), "default"), (card(89, multiprocessors=58), "max-autotune")):
        with pytest.raises(CaseSkipped, match="M of 17 or more"):
            kernels.require_rows_fit(kernel, None, 16, device, mode)
