import pytest

from support.projects import draft_of, mentions, required, wishes, write
from torchproof._errors import InputError
from torchproof._project.reading import MAX_FILES, MAX_INCLUDE_DEPTH, read_project

PYTORCH = "https://download.pytorch.org/whl"


def test_comments_continuations_hashes_and_markers(tmp_path):
    text = """
        # a comment
        Foo_Bar[b,a] >= 1.0  # see https://example.org/#part
        six==1.16.0 \\
            --hash=sha256:00 \\
            --hash=sha256:11
        pywin32; sys_platform == "win32"
    """
    draft = draft_of(write(tmp_path, text))
    assert required(draft) == ["foo-bar[a,b]>=1.0", "six==1.16.0"]
    assert mentions(draft.notes, "deps:6", "pywin32", "dropped")
    assert "pywin32" in required(draft_of(tmp_path / "deps", "windows"))


def test_includes_start_at_the_including_file(tmp_path):
    write(tmp_path, "tqdm\n-c pins.txt\n-r ../shared.txt", "sub/base.txt")
    write(tmp_path, "tqdm<5\ntorch==2.1.2", "sub/pins.txt")
    write(tmp_path, "rich", "shared.txt")
    path = write(tmp_path, "-rshared.txt\n--requirement=sub\\base.txt\ntorch")
    assert required(draft_of(path)) == ["rich", "tqdm"]
    assert required(draft_of(path), "constrain") == ["tqdm<5"]
    assert wishes(path).torch == "==2.1.2"


def test_a_cycle_of_includes_is_named(tmp_path):
    write(tmp_path, "-r a.txt", "b.txt")
    with pytest.raises(InputError, match=r"b\.txt:1: .* cycle: a\.txt -> b\.txt -> a\.txt"):
        read_project([write(tmp_path, "-r b.txt", "a.txt")])


def test_the_limit_on_depth(tmp_path):
    for level in range(MAX_INCLUDE_DEPTH + 1):
        write(tmp_path, f"-r {level + 1}", str(level))
    write(tmp_path, "tqdm", str(MAX_INCLUDE_DEPTH + 1))
    assert required(draft_of(tmp_path / "1")) == ["tqdm"]
    with pytest.raises(InputError, match=f"limit of {MAX_INCLUDE_DEPTH}"):
        read_project([tmp_path / "0"])


def test_the_limit_on_files(tmp_path):
    includes = [f"-r {write(tmp_path, 'tqdm', str(n)).name}" for n in range(MAX_FILES)]
    with pytest.raises(InputError, match=f"limit of {MAX_FILES} files"):
        read_project([write(tmp_path, "\n".join(includes))])


@pytest.mark.parametrize(
    ("text", "torch", "variant", "needs_index"),
    [
        ("torch==2.1.2", "==2.1.2", None, False),
        ("torch==2.1.2+cu118", "==2.1.2", "cu118", True),
        ("torch\ntorchvision==0.16.2+cpu", "", "cpu", True),
        (f"--extra-index-url {PYTORCH}/cu121/\ntorch>=2", ">=2", "cu121", True),
        (f"torch===1.7.1+cu110 -f {PYTORCH}/torch_stable.html", "===1.7.1", "cu110", True),
        (f"-i {PYTORCH}/cpu\n--extra-index-url={PYTORCH}/cu118\ntorch", "", "cu118", True),
        (f"{PYTORCH}/cu111/torch-1.9.0%2Bcu111-cp37-cp37m-win_amd64.whl", "==1.9.0", "cu111", True),
        ("-i https://example.org/llama/whl/cu121\ntorch", "", None, False),
        ("pytorch==1.7.1\ncudatoolkit==10.2.89", "==1.7.1", "cu102", False),
        ('torch==2.0.1; os_name == "nt"\ntorch==2.1.0; os_name != "nt"', "==2.1.0", None, False),
    ],
)
def test_torch_and_cuda_wherever_they_are_said(tmp_path, text, torch, variant, needs_index):
    found = wishes(write(tmp_path, text))
    assert found.torch == torch
    assert (found.variant and found.variant.value) == variant
    assert bool(found.pytorch_index) == needs_index


@pytest.mark.parametrize(
    "line",
    [
        "git+https://example.org/a/b.git@main#egg=b",
        "-e git+ssh://git@example.org/a/b.git#egg=b",
        "b[x] @ git+https://example.org/a/b",
        "https://example.org/b/archive/main.zip",
        "./vendor/b",
        "vendor\\b",
        "-e vendor",
        "b-1.0-py3-none-any.whl",
        "b @ file:///home/someone/b",
        "-r https://example.org/more.txt",
    ],
)
def test_what_has_no_hash_is_omitted_with_its_command(tmp_path, line):
    draft = draft_of(write(tmp_path, f"tqdm\n{line}"))
    assert required(draft) == ["tqdm"]
    assert mentions(draft.omitted, "deps:2", "pip install")
    assert not mentions(draft.omitted, "someone")


def test_notes_hold_no_credentials_or_control_codes(tmp_path):
    draft = draft_of(write(tmp_path, "git+https://me:hunter2@example.org/\x1b[2Jb.git"))
    assert len(draft.omitted) == 1
    assert "hunter2" not in draft.omitted[0]
    assert "\x1b" not in draft.omitted[0]


def test_the_project_itself_is_read_and_never_run(tmp_path):
    write(tmp_path, "open('ran', 'w')", "setup.py")
    metadata = """
        [project]
        name = "mine"
        dependencies = ["tqdm"]
        optional-dependencies = {all = ["mine[plot]"], plot = ["seaborn"], dev = ["pytest"]}
    """
    write(tmp_path, metadata, "pyproject.toml")
    draft = draft_of(write(tmp_path, "-e .[all]"))
    assert required(draft) == ["seaborn", "tqdm"]
    assert not draft.omitted


def test_pip_freeze_of_a_conda_environment(tmp_path):
    text = """
        six @ file:///home/conda/feedstock_root/build_artifacts/six_1620240208055/work
        numpy @ file:///croot/np_1708638617955/work/dist/numpy-1.26.4-cp312-cp312-linux_x86_64.whl
        nvidia-cublas-cu12==12.1.3.1
        pkg-resources==0.0.0
        triton==2.3.0
    """
    path = write(tmp_path, text)
    draft = draft_of(path, "windows")
    assert required(draft) == ["numpy==1.26.4", "six"]
    assert draft.wants[1].built == "2021-05-05"
    assert all(mentions(draft.notes, f"deps:{number}", "dropped") for number in (3, 4, 5))
    assert "triton==2.3.0" in required(draft_of(path))
    assert wishes(path).python_seen == "3.12"


def test_a_written_nvidia_pin_stays(tmp_path):
    assert required(draft_of(write(tmp_path, "nvidia-cudnn-cu12==9.1"))) == [
        "nvidia-cudnn-cu12==9.1"
    ]


def test_the_table_of_pip_list(tmp_path):
    path = write(tmp_path, "Package Version\n------- -------\ntqdm    4.66.4\ntorch   2.3.0\n")
    assert (required(draft_of(path)), wishes(path).torch) == (["tqdm==4.66.4"], "==2.3.0")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("numpy=1.24.4", "numpy==1.24.4"),
        ("numpy>=1.20.*", "numpy>=1.20"),
        ("numpy=>1.20", "numpy>=1.20"),
        ("numpy>=1.20 <2", "numpy<2,>=1.20"),
        ("sklearn==0.0", "scikit-learn"),
    ],
)
def test_slips_are_read_as_meant_with_a_note(tmp_path, line, meant):
    draft = draft_of(write(tmp_path, f"tqdm\nwheel\n{line}"))
    assert required(draft) == [meant, "tqdm", "wheel"]
    assert mentions(draft.notes, "deps:3", "read as")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tqdm\npip install numpy", r"deps:2: .* not a requirement"),
        ("--extra-index https://example.org", "Did you mean"),
        ("-r missing.txt", r"deps:1: there is no file missing\.txt"),
        ("-r", "has no value"),
        ("# nothing", "names no packages"),
        ("from setuptools import setup\nsetup(install_requires=f())", "without running"),
        ("<!DOCTYPE html>", "web page"),
        ('[[package]]\nname = "torch"', "another tool's lock"),
        ('[project]\nname = "x', "not valid TOML"),
        ('[project]\ndependencies = "torch"', "project.dependencies"),
        ('[project]\ndynamic = ["dependencies"]', "without running"),
        ("dependencies:\n  - a\n - b", r"deps:3: not valid YAML"),
        ("dependencies: numpy", "must be a list"),
        ("x" * 30_000, "limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_told_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_project([write(tmp_path, text)])
