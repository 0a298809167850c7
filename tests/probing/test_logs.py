import os
import shutil
import subprocess
import sys
import time
import tracemalloc
from types import SimpleNamespace

import pytest

from torchproof._probing import logs
from torchproof._probing.logs import Transcript, log_path, new_log_folder
from torchproof._probing.standalone.judging import Ended, telling_reason
from torchproof._probing.telling import Listener
from torchproof._system.files import work_dir

SUITE = """
import unittest

class Tests(unittest.TestCase):
    def test_passes(self):
        pass

    def test_chained(self):
        print("Traceback (most recent call last):\\nKeyError: only printed\\nE   printed too")
        try:
            {}["inner"]
        except KeyError:
            raise OSError("outer")

def failing(number):
    def test(self):
        raise ValueError(f"size {number} is wrong\\nsecond line")
    return test

for number in range(3):
    setattr(Tests, f"test_{number}", failing(number))
"""


def told(text):
    listener = Listener()
    for start in range(0, len(text), 7):
        listener.hear(text[start : start + 7])
    return listener.told()


def output_of(folder, *arguments):
    variables = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "COLUMNS": "120"}
    merged = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run([sys.executable, *arguments], cwd=folder, env=variables, **merged).stdout


@pytest.mark.parametrize(
    ("runner", "totals"),
    [
        ("pytest -q --color=yes", "4 failed, 1 passed in "),
        ("pytest --tb=native -rA", "4 failed, 1 passed in "),
        ("pytest --tb=no", "4 failed, 1 passed in "),
        ("unittest -b", "FAILED (errors=4)"),
    ],
)
def test_a_real_runners_errors_are_counted_once_each(tmp_path, runner, totals):
    (tmp_path / "test_it.py").write_text(SUITE)
    telling = told(output_of(tmp_path, "-m", *runner.split()))
    assert totals in telling.totals
    first = "ValueError: size 0 is wrong (numbers vary)"
    assert list(telling.errors) == [(3, first), (1, "OSError: outer")]


def test_a_module_that_pytest_cannot_collect(tmp_path):
    (tmp_path / "test_a.py").write_text("def broken(:\n")
    (tmp_path / "test_b.py").write_text("import absent\n")
    kinds = [text.partition(":")[0] for _, text in told(output_of(tmp_path, "-m", "pytest")).errors]
    assert kinds == ["SyntaxError", "ModuleNotFoundError"]


TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1\n    f()\n'
RANKED = "".join(f"[rank0]: {line}\n" for line in f"{TRACEBACK}Oops: late".splitlines())


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        ("no good\n", "no good"),
        (f"{TRACEBACK}KeyError: 1\n\n{TRACEBACK}a.Oops: last\n", "a.Oops: last"),
        (f"{TRACEBACK}Oops: why\nmake: Error 1\n", "Oops: why; last line: make: Error 1"),
        (f"{RANKED}bye", "Oops: late; last line: bye"),
        (
            "pytest: error: no --cov\n  rootdir: x\n",
            "pytest: error: no --cov; last line:   rootdir: x",
        ),
        (f"{TRACEBACK}Oops\n2 passed in 0.1s\ncoverage is too low\n", "coverage is too low"),
    ],
)
def test_other_programs_give_their_last_exception(output, reason):
    assert telling_reason(Ended(1, output, 1, telling=told(output))) == f"exit code 1: {reason}"


def test_many_kinds_of_error_fit_a_reason_and_a_later_pass_hides_nothing():
    cases = "".join(f"___ test ___\nE   Error{n}x: {'long ' * 20}\n" for n in range(1500))
    output = f"=== FAILURES ===\n{cases}=== 1500 failed in 1s ===\n=== 2 passed in 1s ===\n"
    telling = told(output)
    assert sum(count for count, _ in telling.errors) == 1500
    assert len(telling.errors) == 1001
    reason = telling_reason(Ended(1, output, 1, telling=telling))
    assert reason.startswith("exit code 1: 1500 failed in 1s; ")
    assert reason.endswith("more kinds of error")
    assert len(reason) <= 500


def test_all_is_kept_but_secrets_wherever_the_pipe_cuts_them(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_SECRET", "first half\nsecond half")
    monkeypatch.setattr(logs, "_BATCH", 50)
    monkeypatch.setattr(logs, "_OVERLAP", 30)
    line = "{} é first half\nsecond half hf_" + "a" * 30 + "\n"
    data = "".join(map(line.format, range(200))).encode()
    transcript = Transcript(tmp_path / "log")
    for start in range(0, len(data), 13):
        transcript.write(data[start : start + 13])
    transcript.close()
    assert (tmp_path / "log").read_text("utf-8") == "".join(f"{n} é *** ***\n" for n in range(200))


def test_memory_is_bounded_even_with_no_line_end(tmp_path):
    transcript = Transcript(tmp_path / "log")
    tracemalloc.start()
    for _ in range(96):
        transcript.write(b"." * 2**16)
    transcript.close()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (tmp_path / "log").stat().st_size == 96 * 2**16
    assert peak < 3 * 2**20


def test_a_log_stops_before_the_disk_is_full_and_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    transcript = Transcript(tmp_path / "log")
    for _ in range(4):
        transcript.write(b"x" * 2**18 + b"\n")
    transcript.write(b"ValueError: still heard\n")
    assert transcript.close().exception == "ValueError: still heard"
    assert (tmp_path / "log").read_text().endswith("nearly full]\n")
    assert caplog.text.count("is not the whole output") == 1


@pytest.mark.parametrize(
    ("runs", "size", "left"), [(2, 10**9, "012"), (9, 250_000, "012"), (0, 0, "0")]
)
def test_old_logs_make_way_and_those_in_use_stay(monkeypatch, runs, size, left):
    monkeypatch.setattr(logs, "RUNS_KEPT", runs + 1)
    monkeypatch.setattr(logs, "BYTES_KEPT", size + 100_000 * bool(size))
    for age in range(5):
        path = work_dir("logs") / str(age) / "a.log"
        path.parent.mkdir(parents=True)
        path.write_bytes(os.urandom(100_000))
        for each in (path, path.parent):
            os.utime(each, (time.time() - age * 7200,) * 2)
    new_log_folder()
    assert "".join(sorted(path.name for path in work_dir("logs").iterdir())) == left


def test_no_two_checks_share_a_file(tmp_path):
    paths = [log_path(tmp_path, "cell", n) for n in ("a/b.py", "a_b.py", "A_b.py", "../x" * 90)]
    assert len({path.name.lower() for path in paths}) == 4
    assert {path.parent for path in paths} == {tmp_path}


AWKWARD = """
import pytest

@pytest.fixture
def broken():
    raise OSError("fixture")

def test_fixture(broken):
    pass

def test_prints_totals():
    print("3 passed in 0.1s")
    raise KeyError("first")

def test_words_on_the_next_line():
    raise AssertionError("\\nNot equal to tolerance\\n\\nMismatch")
"""


@pytest.mark.parametrize("style", ["long", "line", "native"])
def test_no_failure_is_lost_to_what_came_before_it(tmp_path, style):
    (tmp_path / "test_it.py").write_text(AWKWARD)
    telling = told(output_of(tmp_path, "-m", "pytest", f"--tb={style}"))
    assert telling.totals.startswith("2 failed, 1 error")
    fixture, first, (_, last) = telling.errors
    assert (fixture, first) == ((1, "OSError: fixture"), (1, "KeyError: 'first'"))
    assert style == "line" or last == "AssertionError: Not equal to tolerance"


def test_a_failure_with_no_exception_is_counted_beside_the_others():
    silent = "=== FAILURES ===\n" + "___ test ___\n[XPASS(strict)]\n" * 2
    assert not told(silent).errors
    errors = told(f"{silent}___ test ___\nE   OSError: no\n").errors
    assert errors == ((2, "a failure with no exception"), (1, "OSError: no"))
