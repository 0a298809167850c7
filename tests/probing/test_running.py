import os
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import msgspec
import psutil
import pytest

from support.fake_torch import THIS_PYTHON, host_with, probe, probe_one, stand_in
from torchproof._model.host import Environment
from torchproof._probing.running import probe_variables, run_probes
from torchproof._probing.selection import command_probe, probes_folder

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "my prøject"
    folder.mkdir()
    return folder


def script(project, code, *extra, **options):
    (project / "mine.py").write_text(textwrap.dedent(code), encoding="utf-8")
    return probe_one("mine.py", *extra, folder=project, **options)


def command(project, *argv, environment=THIS_PYTHON):
    variables = probe_variables(environment, scrub=True)
    return run_probes(
        [command_probe(argv, project)], environment, host_with(), variables=variables
    )[0]


def test_a_script_runs_in_its_project_and_leaves_no_temporary_file(project):
    heard = []
    code = """
        import os, tempfile
        print("chatter")
        locked = tempfile.mkdtemp()
        open(os.path.join(locked, "file"), "w").close()
        os.chmod(locked, 0o500)
        open("where", "w").write(locked)
    """
    result = script(project, code, on_result=heard.append)
    assert (result.outcome, result.reason, result.log) == ("pass", "", "")
    assert heard == [result]
    assert not Path((project / "where").read_text()).parents[1].exists()


def test_a_failed_assertion_fails_even_under_pythonoptimize(project, monkeypatch):
    monkeypatch.setenv("PYTHONOPTIMIZE", "1")
    result = script(project, "assert 1 == 2, 'größe'")
    assert (result.outcome, result.reason) == ("fail", "exit code 1: AssertionError: größe")


def test_a_segfault_is_a_crash_with_a_stack(project):
    code = """
        import ctypes
        def fall():
            ctypes.c_int.from_address(0).value
        print("last words")
        fall()
    """
    result = script(project, code)
    assert result.outcome == "crash"
    assert "last words" in result.log
    assert "in fall" in result.log


def test_a_hang_has_stacks_and_leaves_no_process(project):
    code = """
        import os, subprocess, sys, time
        def child_waits():
            open("pid", "w").write(str(os.getpid()))
            time.sleep(999)
        def parent_waits():
            subprocess.run([sys.executable, __file__, "child"], start_new_session=True)
        child_waits() if sys.argv[1:] else parent_waits()
    """
    result = script(project, code, timeout=5)
    assert (result.outcome, result.reason) == ("timeout", "still running after 5 s")
    assert "in parent_waits" in result.log
    assert "in child_waits" in result.log
    assert "Fatal Python error" not in result.log
    child = int((project / "pid").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    assert sorted(path.name for path in project.iterdir()) == ["mine.py", "pid"]


def test_the_windows_hook_prints_a_stack_and_keeps_the_users_sitecustomize(project):
    (project / "sitecustomize.py").write_text("print('theirs ran')")
    extra = {"PYTHONPATH": os.pathsep.join([str(probes_folder() / "_startup"), str(project)])}
    code = """
        import os, subprocess, sys, time
        os.environ["TORCHPROOF_STACK_AT"] = str(time.time() + 2)
        wait = "import time; time.sleep(3)"
        sys.exit(subprocess.run([sys.executable, "-c", wait]).returncode + 1)
    """
    log = script(project, code, extra).log
    assert log.count("theirs ran") == 2
    assert 'File "<string>", line 1' in log


def test_a_gigabyte_of_invalid_output_leaves_a_short_clean_log(project):
    code = r"""
        import sys
        print("first")
        for _ in range(1024):
            sys.stdout.buffer.write(b"\xff\xfe\x00\x1b[31m\n" * 2**17)
        sys.exit("last")
    """
    result = script(project, code)
    assert (result.outcome, result.reason) == ("fail", "exit code 1: last")
    assert result.log.startswith("first")
    assert len(result.log) < 4000
    assert "\x1b" not in result.log
    assert b"last" in msgspec.json.encode(result)


def test_paths_and_secrets_are_kept_out_of_results(project):
    code = """
        import os, sys, tempfile
        sys.exit(f"{os.getcwd()} {sys.prefix} {tempfile.gettempdir()} https://me:hunter2@host/")
    """
    assert script(project, code).reason == "exit code 1: <project> <env> <tmp> https://***@host/"
    private = script(project, code, private_paths=True).reason
    assert str(project.resolve()) in private
    assert "hunter2" not in private


@posix
def test_commands_resolve_in_the_environment(project):
    root = project / "env"
    (root / "bin").mkdir(parents=True)
    tool = root / "bin/tool"
    tool.write_text('#!/bin/sh\necho "$VIRTUAL_ENV $1"; exit 7')
    tool.chmod(0o755)
    result = command(project, "tool", "a b", environment=Environment(root, root / "bin/python"))
    assert (result.name, result.outcome) == ("command", "fail")
    assert result.reason == "exit code 7: <env> a b"
    assert command(project, "env/bin/tool").outcome == "fail"
    assert command(project, "python", "-c", "import msgspec").outcome == "pass"


@pytest.mark.parametrize("program", ["no-such-program", "./no-such-file"])
def test_a_command_that_cannot_start_is_an_error(program, project):
    result = command(project, program)
    assert result.outcome == "error"
    assert "can't start" in result.reason


def test_an_interpreter_that_cannot_start_is_an_error(project):
    broken = {"PYTHONHOME": str(project)}
    assert script(project, "", broken).outcome == "error"
    results = probe(["import", "numpy"], broken)
    assert [each.outcome for each in results.values()] == ["error", "skipped"]


def test_a_failure_on_a_full_disk_is_no_verdict(project, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    result = script(project, "raise OSError(28, 'No space left on device')")
    assert result.outcome == "error"
    assert "full" in result.reason


def test_gpu_probes_of_separate_runs_take_turns(project):
    (project / "mine.py").write_text("import os, time; os.mkdir('a'); time.sleep(1); os.rmdir('a')")
    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(probe_one, "mine.py", folder=project, gpus=1) for _ in range(2)]
    assert [run.result().outcome for run in runs] == ["pass", "pass"]


@pytest.mark.parametrize("scrub", [True, False])
def test_bytecode_is_written_only_into_our_own_environments(scrub, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1" if scrub else "")
    extra = stand_in(tmp_path) | probe_variables(THIS_PYTHON, scrub=scrub)
    assert probe_one("import", extra | {"PYTHONPATH": str(tmp_path / "stand-in")}).outcome == "pass"
    assert bool(list(tmp_path.rglob("*.pyc"))) == scrub
