"""Which GPUs count as the same hardware, from what nvidia-smi and sysfs say."""

import pytest

from infersweep.execution import gpus, host

CARDS = "0, GPU-aaaa, NVIDIA H100 80GB HBM3\n1, GPU-bbbb, NVIDIA L4"
SLICES = """\
GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aaaa)
  MIG 3g.40gb     Device  0: (UUID: MIG-1111)
  MIG 1g.10gb     Device  1: (UUID: MIG-2222)
  MIG 1g.10gb     Device  2: (UUID: MIG-3333)
GPU 1: NVIDIA L4 (UUID: GPU-bbbb)"""


@pytest.fixture
def seen(monkeypatch, tmp_path):
    """Gives the GPUs' names, and the digest under which a timing on one is filed."""

    def look(visible=None, cards=CARDS, listing="", pci=()):
        monkeypatch.setattr(gpus, "command_output", lambda *command: listing if "-L" in command else cards)
        monkeypatch.setattr(gpus, "PCI_DEVICES", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        if visible is not None:
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        (tmp_path / "0000:03:00.0").mkdir(exist_ok=True)
        for name, content in dict(pci).items():
            (tmp_path / "0000:03:00.0" / name).write_text(f"{content}\n")
        forget()
        return gpus.gpu_names(), host.hardware_behind("cuda")

    def forget():
        gpus.gpu_names.cache_clear()
        host.this_host.cache_clear()

    yield look
    forget()


@pytest.mark.parametrize(("visible", "names"), [(None, ["H100", "L4"]), ("1", ["L4"]), ("GPU-aa", ["H100"]), ("", [])])
def test_gpus_are_counted_within_cuda_visible_devices(seen, visible, names):
    assert [name.split()[1] for name in seen(visible)[0]] == names


def test_mig_slices_of_different_sizes_share_no_timing_with_each_other_or_the_card(seen):
    large, small, twin = (seen(f"MIG-{number}", listing=SLICES) for number in (1111, 2222, 3333))
    assert (large[0], twin) == (["NVIDIA H100 80GB HBM3 (MIG 3g.40gb)"], small)
    assert len({large[1], small[1], seen("0")[1]}) == 3
    assert seen("0", listing=SLICES) == large


def test_slices_of_unknown_size_share_none(seen):
    assert seen("MIG-1111")[1] != seen("MIG-2222")[1]


def test_unlike_cards_in_another_order_are_other_hardware(seen):
    assert seen("0,1")[1] != seen("1,0")[1]


def test_amd_cards_differ_from_each_other_and_from_the_cpu(seen):
    none = seen(cards="")
    instinct = {"vendor": "0x1002", "class": "0x120000", "current_compute_partition": "SPX"}
    first, second = (seen(cards="", pci=instinct | {"product_name": name}) for name in ("MI300X", "MI325X"))
    assert first[0] == ["MI300X (SPX)"]
    assert len({none[1], first[1], second[1]}) == 3


def test_a_card_that_nvidia_smi_cannot_list_still_differs_from_the_cpu(seen, tmp_path, monkeypatch):
    without = seen(cards="")[1]
    monkeypatch.setattr(gpus, "NVIDIA_CARDS", tmp_path)
    assert seen(cards="", pci={"information": "Model: NVIDIA L4"})[1] != without


def test_a_desktops_graphics_are_no_gpu_for_a_torch_that_cannot_use_them(seen):
    assert seen(cards="", pci={"vendor": "0x8086", "class": "0x030000", "device": "0x9a49"})[0] == []
