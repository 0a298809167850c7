import pytest

from torchproof._explain.logs.causes import explain_stream

COLLECT_ENV = """\
PyTorch version: 1.5.1
Is debug build: No
CUDA used to build PyTorch: 10.2

OS: Microsoft Windows 10 Pro
Python version: 3.7
Is CUDA available: Yes
CUDA runtime version: 10.1.243
GPU models and configuration: GPU 0: GeForce RTX 2080 Ti
Nvidia driver version: 451.22

[pip3] numpy==1.18.1
[pip3] torch==1.5.1
[conda] pytorch                   1.5.1           py3.7_cuda102_cudnn7_0    pytorch
"""
CONDA_LIST = """\
# packages in environment at /opt/conda/envs/video:
cudatoolkit               10.2.89              hfd86e86_1
numpy                     1.19.2           py38h54aff64_0
python                    3.8.13               h12debd9_0
pytorch                   1.7.1           py3.8_cuda10.2.89_cudnn7.6.5_0    pytorch
pytorch-lightning         1.5.10                   pypi_0    pypi
torchvision               0.8.2                py38_cu102    pytorch
"""
PIP_LIST = """\
Package           Version
----------------- ------------
numpy             {numpy}
open_clip_torch   2.20.0
torch             {torch}
torchvision       {vision}
"""


def smi(*cards, banner="515.43.04    Driver Version: 515.43.04    CUDA Version: 11.7"):
    rows = (f"|   {n}  {card:<18}  On   | 00000000:0{n}:00.0 Off |" for n, card in enumerate(cards))
    return "\n".join([f"| NVIDIA-SMI {banner}     |", "| GPU  Name   Persistence-M|", *rows, ""])


def read(text):
    environment, findings = explain_stream([text.encode()])
    return environment, {finding.id: finding for finding in findings}


@pytest.mark.parametrize("line_break", ["\n", " ", "", "\n> ", "\r\n"])
def test_collect_env(line_break):
    seen, findings = read(COLLECT_ENV.replace("\n", line_break))
    assert (seen.python, seen.torch, seen.cuda, seen.os) == ("3.7", "1.5.1", "10.2", "windows")
    assert (seen.gpus, seen.driver, seen.nvcc) == (("RTX 2080 Ti",), "451.22", "10.1")
    assert seen.packages == {"numpy": "1.18.1", "torch": "1.5.1"}
    assert findings == {}


@pytest.mark.parametrize(
    ("banner", "driver", "level"),
    [
        ("384.81                 Driver Version: 384.81", "384.81", None),
        ("515.43.04    Driver Version: 515.43.04    CUDA Version: 11.7", "515.43.04", "11.7"),
        ("610.43.02    KMD Version: 610.43.02    CUDA UMD Version: 13.3", "610.43.02", "13.3"),
    ],
)
def test_nvidia_smi_of_any_age_says_nothing_of_the_build(banner, driver, level):
    seen, _ = read(smi("Tesla V100-SXM2...", banner=banner))
    assert (seen.driver, seen.driver_cuda, seen.cuda, seen.os) == (driver, level, None, "linux")
    assert len(seen.gpus) == 1
    assert "V100" in seen.gpus[0]


def test_conda_list():
    seen, _ = read(CONDA_LIST)
    assert (seen.python, seen.torch, seen.cuda) == ("3.8.13", "1.7.1", "10.2")
    assert seen.packages["torchvision"] == "0.8.2"


def test_pip_list():
    seen, findings = read(PIP_LIST.format(numpy="1.26.4", torch="2.1.2+cu118", vision="0.16.2"))
    assert (seen.torch, seen.cuda, findings) == ("2.1.2+cu118", "11.8", {})


@pytest.mark.parametrize(
    ("path", "python", "os"),
    [
        ("/home/ada/env/lib/python3.10/site-packages/torch/hub.py", "3.10", "linux"),
        (r"C:\Programs\Python\Python39\lib\site-packages\torch\hub.py", "3.9", "windows"),
        ("/Users/ada/env/lib/python3.12/site-packages/torch/hub.py", "3.12", "macos"),
    ],
)
def test_paths_in_a_traceback(path, python, os):
    seen, _ = read(f'  File "{path}", line 1, in load')
    assert (seen.python, seen.os) == (python, os)


def test_prose():
    seen, _ = read("I'm on Windows 10, **Python 3.9.10**, PyTorch 1.10.2, CUDA 11.3, RTX 2080Ti.")
    assert (seen.python, seen.torch, seen.cuda, seen.os) == ("3.9.10", "1.10.2", "11.3", "windows")
    assert seen.gpus == ("RTX 2080 Ti",)


@pytest.mark.parametrize(
    "build",
    [
        CONDA_LIST,
        "torch==1.7.1+cu102\n",
        "torch                     1.7.1                    pypi_0    pypi\n",
        "CUDA used to build PyTorch: 10.2\n",
        "NCCL version 2.7.8+cuda10.2\n",
    ],
)
def test_an_a6000_beside_a_cuda_10_build_needs_no_error_line(build):
    _, findings = read(build + smi("NVIDIA RTX A6000"))
    (finding,) = findings.values()
    assert finding.id == "gpu-arch-unsupported"
    assert "sm_86" in finding.summary
    assert finding.command == 'torchproof pick --gpu "RTX A6000" --driver 515.43.04 --os linux'


@pytest.mark.parametrize(
    ("text", "kinds"),
    [
        ("torch 2.11.0+cu130 on a GTX 1080", ["gpu-arch-unsupported"]),
        ("torch 2.5.1+cu124 on an RTX 5090", ["gpu-arch-unsupported"]),
        ("CUDNN_STATUS_EXECUTION_FAILED with pytorch=1.4.0, RTX 3090", ["gpu-arch-unsupported"]),
        ("torchvision 0.16.0 requires torch==2.1.0, but you have torch 2.5.1", ["extension-abi"]),
        ("RTX 3060. PyTorch 2.1.0+cu121 with CUDA 1201 (you have 2.1.0+cpu)", ["cpu-only-build"]),
        ("torch==2.1.2+cu121\n" + smi("Tesla T4"), ["driver-too-old"]),
        ("torch==2.1.2+cu118\n" + smi("Tesla T4"), []),  # above the floor of CUDA 11
        ("torch==2.1.2+cpu\n" + smi("Tesla T4"), ["cpu-only-build"]),
        ("CUDA used to build PyTorch: Could not collect\nGPU 0: Tesla T4", ["cpu-only-build"]),
        (PIP_LIST.format(numpy="2.0.0", torch="2.2.2", vision="0.17.2"), ["numpy-abi"]),
        (PIP_LIST.format(numpy="2.0.0", torch="2.3.1", vision="0.18.1"), []),
        ("On Windows: torch==2.3.1 numpy==2.0.0", ["numpy-abi"]),
        (PIP_LIST.format(numpy="2.0.0", torch="2.5.1", vision="0.21.0"), ["extension-abi"]),
        ("torch==2.5.1+cu124 torchvision==0.20.1+cpu", ["extension-abi"]),
        ("torch==2.6.0.dev20241001+cu124 torchvision==0.20.0", []),
    ],
)
def test_joins(text, kinds):
    assert list(read(text)[1]) == kinds


def test_an_error_and_the_facts_behind_it_are_one_finding():
    listed = PIP_LIST.format(numpy="2.0.0", torch="2.5.1+cu121", vision="0.21.0")
    (finding,) = read(f"RuntimeError: operator torchvision::nms does not exist\n{listed}")[
        1
    ].values()
    assert "torchvision::nms" in finding.evidence
    assert "torch 2.6.0" in finding.summary
    assert finding.command.endswith(
        "torchvision==0.20.1 --index-url https://download.pytorch.org/whl/cu121"
    )


def test_facts_are_found_deep_in_a_long_log():
    steps = "step 1 loss 0.25\n" * 60_000
    assert read(steps + COLLECT_ENV + steps)[0].driver == "451.22"


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("OS: Manjaro Linux", "os", "linux"),
        ("|   0  NVIDIA GeForce RTX 4060 ...  WDDM  |", "os", "windows"),
        ("GPU: 3060 Ti", "gpus", ("RTX 3060 Ti",)),
        ("GPU 2080 MiB in use", "gpus", ()),
        ("torch.__version__ gives '2.3.0+cpu'", "cuda", "cpu"),
        (
            "detected CUDA version (12.1) mismatches the version that was used to compile\n"
            "PyTorch (11.7)",
            "cuda",
            "11.7",
        ),
    ],
)
def test_single_facts(text, key, value):
    assert getattr(read(text)[0], key) == value


@pytest.mark.parametrize("build", ["torch==1.7.1+cu102\n", "torch==2.1.2+cpu\n"])
def test_a_join_says_so_when_only_prose_names_the_gpu(build):
    (said,) = read(build + "The lab has an RTX A6000.")[1].values()
    (printed,) = read(build + smi("NVIDIA RTX A6000"))[1].values()
    assert said.summary.startswith(f"{printed.summary} This holds if")
