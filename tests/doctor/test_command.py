import ast
import os
import subprocess
import sys

import pytest

from support.cli import COMMAND, torchproof
from support.miniature import cublas, torch, unpack
from torchproof._doctor.doctor import locate
from torchproof._doctor.observations import SCRIPT
from torchproof._errors import InputError


def doctor(env, *flags, code):
    return torchproof("doctor", "--python", env.root, "--probe", "import", *flags, code=code)


@pytest.fixture
def _no_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture
def mixed(tmp_path, monkeypatch):
    other = unpack(tmp_path / "home" / "ada" / "cuda", cublas("11.11", ("other",)))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{other}/nvidia/cublas/lib:/home/grace/lib")


@pytest.mark.usefixtures("_no_gpu")
def test_a_pass_says_what_it_shows_and_leaves_the_environment_as_it_was(env, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = sorted(env.add(torch(cuda=None)).root.rglob("*"))
    said = " ".join(doctor(env, code=0).stdout.split())
    for words in ("packages are unlikely to be at fault", "Not tested:", "dataloader", "the host"):
        assert words in said
    assert sorted(env.root.rglob("*")) == before


@pytest.mark.usefixtures("mixed", "_no_gpu")
def test_json(env):
    answer = doctor(env, "--json", code=1).json
    (found,) = answer["findings"]
    assert (answer["format"], answer["probes"][0]["outcome"]) == (1, "fail")
    assert (found["id"], found["blame"]) == ("cuda-library-mix", "environment")
    assert f"`{found['command']}`" in found["remedy"]


@pytest.mark.usefixtures("mixed", "_no_gpu")
def test_markdown_holds_no_homes_or_tokens_and_no_live_markup(env, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home" / "ada"))
    monkeypatch.setenv("MY_TOKEN", "sesame-sesame")
    env.add(torch(first="raise OSError('sesame-sesame https://me:pw@x.test ``` \\x1b[31m')"))
    report = doctor(env, "--markdown", code=1).stdout
    assert "~/cuda/nvidia/cublas/lib/libcublasLt.so.11" in report
    assert "````text" in report
    for private in (str(tmp_path), "grace", "sesame", "pw@", "\x1b"):
        assert private not in report


@pytest.mark.usefixtures("_no_gpu")
def test_a_failed_probe_with_no_known_cause_still_exits_1(env, tmp_path):
    (tmp_path / "mine.py").write_text("raise ValueError('my own')")
    ran = torchproof("doctor", "--python", env.root, "--probe", "mine.py", cwd=tmp_path, code=1)
    assert "No known cause" in ran.stdout


@pytest.mark.parametrize("what", ["absent", "folder", "text", "program", "link", "probe"])
def test_bad_input_exits_2(env, tmp_path, what):
    path = tmp_path / what
    if what == "folder":
        path.mkdir()
    elif what == "link":
        path.symlink_to(tmp_path / "gone")
    elif what in ("text", "program"):
        path.write_text("#!/bin/sh\nexit 0\n")
        path.chmod(0o755 if what == "program" else 0o644)
    flags = (
        ("--python", env.root, "--probe", "dataloder") if what == "probe" else ("--python", path)
    )
    assert ("dataloader" if what == "probe" else str(path)) in torchproof(
        "doctor", *flags, code=2
    ).stderr


def test_the_default_is_the_active_environment_and_then_the_path(env, tmp_path, monkeypatch):
    conda = tmp_path / "conda"
    (conda / "conda-meta").mkdir(parents=True)
    (conda / "python.exe").touch(0o755)
    monkeypatch.setenv("VIRTUAL_ENV", str(env.root))
    monkeypatch.setenv("CONDA_PREFIX", str(conda))
    assert (locate(None).root, locate(None).kind) == (env.root, "venv")
    monkeypatch.delenv("VIRTUAL_ENV")
    assert (locate(None).root, locate(None).kind) == (conda, "conda")
    monkeypatch.delenv("CONDA_PREFIX")
    monkeypatch.setenv("PATH", str(env.root / "bin"))
    assert locate(None).python == env.root / "bin" / "python"
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="no environment is active"):
        locate(None)


def test_the_script_that_runs_inside_is_python_3_6_with_the_standard_library_only():
    nodes = list(ast.walk(ast.parse(SCRIPT.read_text(), feature_version=(3, 6))))
    names = [alias.name for n in nodes if isinstance(n, ast.Import) for alias in n.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in names} <= sys.stdlib_module_names - {"__future__"}


@pytest.mark.real
def test_a_real_torch_is_healthy_until_the_open_file_limit_is_lowered(real_torch):
    flags = ["doctor", "--python", str(real_torch.root), "--probe", "import"]
    variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}

    def run(limit):
        shell = ["sh", "-c", f'ulimit -Sn {limit} && exec "$@"', "sh"]
        return subprocess.run([*shell, *COMMAND, *flags], env=variables, capture_output=True)

    assert run(1024).returncode == 0
    lowered = run(64).stdout
    assert b"open-files-limit" in lowered
    assert b"it worked" in b" ".join(lowered.split())
