import shutil
import sys
from types import SimpleNamespace

import pynvml
import pytest

from torchproof._model.host import Gpu
from torchproof._probing import host as detection
from torchproof._probing.host import detect_host, misnamed_gpu
from torchproof._probing.standalone.machine import Card, ask_nvidia_smi, gpus_present, visible_cards

CARDS = [Card("GPU-aa11", "T4", "7.5", 1), Card("GPU-ab22", "A10", "8.6", 2)]
has_nvml = pytest.mark.skipif(sys.platform == "darwin", reason="macOS is never asked for GPUs")


def refuse(code):
    def call(*arguments):
        raise pynvml.NVMLError(code)

    return call


@pytest.fixture
def nvml(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(shutil, "which", lambda *names, **options: None)
    calls = {
        "Init": bool,
        "Shutdown": bool,
        "SystemGetDriverVersion": lambda: "570.124.06",
        "DeviceGetCount": lambda: len(CARDS),
        "DeviceGetHandleByIndex": CARDS.__getitem__,
        "DeviceGetUUID": lambda card: card.uuid,
        "DeviceGetName": lambda card: card.name,
        "DeviceGetCudaComputeCapability": lambda card: card.capability.split("."),
        "DeviceGetMemoryInfo": lambda card: SimpleNamespace(total=card.memory_mib * 2**20),
        "DeviceGetMigMode": refuse(pynvml.NVML_ERROR_NOT_SUPPORTED),
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)


@has_nvml
def test_the_host_lists_visible_gpus_and_publishable_settings(nvml, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-ab22")
    monkeypatch.setenv("NCCL_P2P_DISABLE", "1")
    monkeypatch.setenv("NCCL_PLUGIN_TOKEN", "correct-horse")
    host = detect_host()
    assert (host.driver, host.gpus) == ("570.124.06", (Gpu("A10", "8.6", 2),))
    expected = {
        "CUDA_VISIBLE_DEVICES": "GPU-*",
        "NCCL_P2P_DISABLE": "1",
        "NCCL_PLUGIN_TOKEN": "***",
    }
    assert expected.items() <= host.settings.items()


@has_nvml
@pytest.mark.parametrize(
    ("visible", "entry"),
    [
        *((good, "") for good in ("1", "0,1", "GPU-ab", "", "-1", "0,-1", "0,", "NoDevFiles")),
        *((bad, bad) for bad in ("3", "GPU-ff", "cuda:0", "all")),
        ("0, 2,1", "2"),
    ],
)
def test_an_entry_that_names_no_card_is_told_from_one_that_hides_them_all(nvml, visible, entry):
    facts = misnamed_gpu(detect_host(), {"CUDA_VISIBLE_DEVICES": visible})
    expected = f"there is no GPU {entry}; the driver lists 0 (T4), 1 (A10)"
    assert facts[1:] == [expected] * bool(entry)


def not_utf_8(*arguments):
    return b"\xf8\x95\xa0".decode()


@has_nvml
@pytest.mark.parametrize(
    ("call", "smi_says", "names"),
    [
        ("DeviceGetName", (0, "RTX 4090"), ["NVIDIA GPU", "RTX 4090"]),
        ("DeviceGetName", (0, "\ufffd\ufffd"), ["NVIDIA GPU"] * 2),
        ("DeviceGetName", (9, "failed"), ["NVIDIA GPU"] * 2),
        ("DeviceGetUUID", (0, "RTX 4090"), ["RTX 4090"]),
    ],
)
def test_an_answer_that_is_not_utf_8_loses_no_gpu(call, smi_says, names, nvml, monkeypatch):
    code, name = smi_says
    monkeypatch.setattr(pynvml, f"nvml{call}", not_utf_8)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    monkeypatch.setattr(detection, "_call", lambda _: (code, f"8.6, GPU-ab22, 555.85, 2, {name}"))
    gpus = detect_host().gpus
    assert ([gpu.name for gpu in gpus], gpus[-1].capability) == (names, "8.6")


@has_nvml
@pytest.mark.parametrize(
    ("code", "has_error", "present"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, False, 0),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, True, 0),
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, True, 1),
    ],
)
def test_a_driver_that_lists_nothing(code, has_error, present, nvml, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", refuse(code))
    host = detect_host()
    assert (host.gpus, bool(host.gpu_error)) == ((), has_error)
    assert gpus_present(0, host.gpu_error) == present


@pytest.mark.parametrize(
    ("setting", "names"),
    [
        ("", []),
        ("-1", []),
        ("1, 0", ["A10", "T4"]),
        ("0,7,1", ["T4"]),
        ("GPU-ab", ["A10"]),
        ("GPU-a", []),
        ("MIG-1234,MIG-5678", ["T4"]),
    ],
)
def test_cuda_visible_devices(setting, names):
    variables = {"CUDA_VISIBLE_DEVICES": setting, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert [card.name for card in visible_cards(CARDS, variables)] == names


def test_mig_counts_as_one_gpu():
    assert len(visible_cards([card._replace(partitioned=True) for card in CARDS], {})) == 1


@pytest.mark.parametrize("capability", ["8.6", None])
def test_nvidia_smi_old_and_new(capability, monkeypatch):
    def call(argv):
        if "compute_cap" not in argv[1]:
            return 0, "GPU-1, 451.22, [N/A], Card, rev. 2\n"
        if capability:
            return 0, "8.6, GPU-1, 451.22, [N/A], Card, rev. 2\n"
        return 2, 'Field "compute_cap" is not a valid field to query.\n'

    monkeypatch.setattr(shutil, "which", lambda name: name)
    assert ask_nvidia_smi(call) == (
        "451.22",
        [Card("GPU-1", "Card, rev. 2", capability, None)],
        None,
    )
    assert (
        ask_nvidia_smi(lambda argv: (6, "No devices\nwere found\n")).error
        == "No devices were found"
    )
