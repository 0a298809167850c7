import pytest

from support.projects import draft_of, mentions, required, wishes, write
from torchproof._errors import InputError
from torchproof._project.ranges import from_conda

EXPORT = """
    # platform: linux-64
    _libgcc_mutex=0.1=main
    brotli=1.0.9=h9c3ff4c_4
    einops=0.3.2=pypi_0
    ffmpeg=4.3=hf484d3e_0
    matplotlib=3.4.3=py38h578d9bd_1
    matplotlib-base=3.4.3=py38hbbc1b5f_0
    mkl_fft=1.3.1=py38hd3c417c_0
    pyqt=5.9.2=py38h05f1152_4
    python=3.8.0=h0371630_2
    pytorch=1.10.1=py3.8_cuda10.2_cudnn7.6.5_0
    tk=8.6.11=h1ccaba5_0
    unheard-of=1.0=h0371630_2
"""


def test_an_export_keeps_python_packages_and_accounts_for_every_other_line(tmp_path):
    path = write(tmp_path, EXPORT, "requirements.txt")
    draft = draft_of(path, "windows", "3.8")
    assert required(draft) == ["einops==0.3.2", "matplotlib==3.4.3", "pyqt5==5.9.2"]
    assert not draft.omitted
    for number in (2, 3, 5, 7, 8, 12, 13):
        assert mentions(draft.notes, f"requirements.txt:{number}: ", ": dropped: ")
    assert mentions(draft.notes, "build string", "matplotlib=3.4.3", "pytorch=1.10.1")
    found = wishes(path)
    assert (found.torch, found.variant.value) == ("==1.10.1", "cu102")
    assert [found.allows_python(python) for python in ("3.8", "3.9")] == [True, False]


@pytest.mark.parametrize(
    "text",
    [
        "tqdm=4.62.3=pyhd8ed1ab_0",
        "# Name  Version  Build  Channel\ntqdm   4.62.3   pyhd8ed1ab_0    conda-forge",
        "@EXPLICIT\nhttps://example.org/conda-forge/noarch/tqdm-4.62.3-pyhd8ed1ab_0.tar.bz2#00",
        "dependencies: ['conda-forge::tqdm 4.62.3']",
        "dependencies:\n\t- tqdm==4.62.3",
    ],
)
def test_each_form_of_a_conda_line(tmp_path, text):
    assert required(draft_of(write(tmp_path, text))) == ["tqdm==4.62.3"]


def test_a_written_environment(tmp_path):
    text = """
        channels: [pytorch]
        dependencies:
          - python=3.10
          - pytorch=2.0.1
          - pytorch-cuda=11.8
          - numpy=1.24
          - graphviz
          - python-graphviz
          - ignite
          - cupy  # [linux]
          - sel(win): pywin32
          - pip:
            - numpy==1.23.5
            - -r more.txt
    """
    write(tmp_path, "rich", "more.txt")
    path = write(tmp_path, text)
    draft = draft_of(path, "windows")
    assert required(draft) == ["graphviz", "numpy==1.23.5", "pytorch-ignite", "pywin32", "rich"]
    assert mentions(draft.notes, "deps:6", "deps:13")
    assert mentions(draft.omitted, "deps:7", "--source conda-forge")
    assert wishes(path).variant.value == "cu118"
    assert [wishes(path).allows_python(python) for python in ("3.1", "3.10")] == [False, True]


def test_a_conda_cell_keeps_condas_packages(tmp_path):
    text = "dependencies: [pytorch=2.1, cudatoolkit=11.8, ffmpeg>=4, numpy=1.24, pip: [rich]]"
    draft = draft_of(write(tmp_path, text), conda_cell=True)
    assert [(want.name, want.specifier, want.by_conda) for want in draft.wants] == [
        ("ffmpeg", ">=4", True),
        ("numpy", "1.24.*", True),
        ("rich", "", False),
    ]


def test_the_torch_that_pip_installs_last_wins(tmp_path):
    text = """
        dependencies:
          - pytorch=1.12.1=py3.8_cpu_0
          - pytorch-nightly=1.13.0.dev20220101
          - pip: [torch==1.13.1+cu117]
    """
    found = wishes(write(tmp_path, text))
    assert (found.torch, found.variant.value) == ("==1.13.1", "cu117")
    assert [line.number for line in found.superseded] == [2, 3]


@pytest.mark.parametrize(
    ("line", "variant"),
    [
        ("pytorch=2.1.0=cuda118py311h1234567_300", "cu118"),
        ("pytorch=2.1.0=cpu_mkl_py311h1234567_100", "cpu"),
        ("cpuonly", "cpu"),
        ("pytorch-cpu=1.1", "cpu"),
        ("cuda92", "cu92"),
        ("cudatoolkit=11.0.221", "cu110"),
        ("cuda-version=12.4", "cu124"),
    ],
)
def test_cuda_in_condas_words(tmp_path, line, variant):
    assert wishes(write(tmp_path, f"dependencies:\n- {line}")).variant.value == variant


@pytest.mark.parametrize(
    ("conda", "pep440"),
    [
        ("1.19.*", "==1.19.*"),
        ("1.19.2.*", "==1.19.2"),
        (">=1,<2", "<2,>=1"),
        ("1.8.*|1.10.*", "<1.11,>=1.8"),
        ("==1.1.1k", None),
    ],
)
def test_versions(conda, pep440):
    assert from_conda(conda) == pep440


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("dependencies:\n  - numpy\ndependencies:\n  - pytorch\n", "lines 1 and 3"),
        ("dependencies:\n  - numpy\n---\ndependencies:\n  - pytorch\n", "lines 1 and 4"),
        ("dependencies:\n  - pip:\n    - a\n    pip:\n    - b\n", "lines 2 and 4"),
    ],
)
def test_a_list_that_is_given_twice_is_refused(tmp_path, text, lines):
    with pytest.raises(InputError, match=lines):
        draft_of(write(tmp_path, text, "environment.yml"))
