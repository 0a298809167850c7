from pathlib import Path

import pytest

from support.cli import PYTHON, torchproof
from support.wheels import torch_wheel, wheel

RELEASES = ["3.0.0", "3.0.1", "3.1.0", "3.1.1", "3.2.0", "3.3.0", "3.3.1", "3.4.0"]
BREAKS_AT_3_1_1 = "import torch; assert torch.__version__ < '3.1.1', '\\x1b[2Jtoo new'"


def bisect(folder, *flags, script, code, json=True):
    ran = torchproof(
        "bisect", *flags, *["--json"] * json, "--", "python", "-c", script, cwd=folder, code=code
    )
    return ran.json if json else ran


@pytest.fixture
def releases(index):
    index.add(*map(torch_wheel, RELEASES))


def configure(folder, torch, more=""):
    text = f'[matrix]\npython = ["{PYTHON}"]\ntorch = {torch}\n{more}'
    (folder / "torchproof.toml").write_text(text)


def test_the_first_bad_release_with_no_config(releases, tmp_path):
    found = bisect(tmp_path, script=BREAKS_AT_3_1_1, code=1)
    assert (found["last_good"], found["first_bad"], found["skipped"]) == ("3.1.0", "3.1.1", [])
    assert [step["torch"] for step in found["steps"][:2]] == ["3.4.0", "3.0.0"]
    assert len(found["steps"]) <= 5
    assert found["direction"] == "forward"
    assert list(tmp_path.iterdir()) == []


def test_the_configs_range_gives_the_ends_and_the_project_is_left_alone(releases, tmp_path):
    configure(tmp_path, '[">=3.1,<3.2"]')
    ran = bisect(tmp_path, script=BREAKS_AT_3_1_1, code=1, json=False)
    assert "passes with torch 3.1.0 and fails with torch 3.1.1" in ran.stdout
    assert "AssertionError: too new" in ran.stdout
    assert "2 releases" in ran.stderr
    assert "\x1b" not in ran.output
    assert [path.name for path in tmp_path.iterdir()] == ["torchproof.toml"]


def test_what_cannot_be_locked_built_or_judged_is_stepped_over(index, tmp_path):
    unbuildable = torch_wheel("3.3.0", files={"torch-3.3.0.data/nowhere/file": ""})
    index.add(torch_wheel("3.0.0", requires=["gone"]), torch_wheel("3.1.0"), torch_wheel("3.2.0"))
    index.add(unbuildable, torch_wheel("3.4.0"))
    script = "import sys, torch; sys.exit({'3.1.0': 0, '3.2.0': 125}.get(torch.__version__, 1))"
    found = bisect(tmp_path, script=script, code=1)
    assert (found["last_good"], found["first_bad"]) == ("3.1.0", "3.4.0")
    assert found["skipped"] == ["3.2.0", "3.3.0"]
    assert "may lie in 3.2.0, 3.3.0" in found["summary"]


@pytest.mark.parametrize(
    ("script", "code", "last_good"), [("pass", 0, "3.1.1"), ("import absent", 1, None)]
)
def test_the_ends_are_checked_and_not_believed(releases, tmp_path, script, code, last_good):
    found = bisect(tmp_path, "--good", "3.0.1", "--bad", "3.1", script=script, code=code)
    assert (found["last_good"], found["first_bad"]) == (last_good, None)


def test_backwards_the_oldest_release_that_works(releases, tmp_path):
    script = "import torch; assert torch.__version__ >= '3.1.1', 'too old'"
    found = bisect(tmp_path, "--good", "latest", "--bad", "3.0.1", script=script, code=1)
    assert (found["last_good"], found["first_bad"]) == ("3.1.1", "3.1.0")
    assert found["direction"] == "backward"
    assert found["summary"].startswith("The oldest torch that works is 3.1.1.")
    assert [step["torch"] for step in found["steps"][:2]] == ["3.0.1", "3.4.0"]
    assert "AssertionError: too old" in Path(found["steps"][0]["log_file"]).read_text()


def test_a_network_failure_is_no_verdict(releases, index, tmp_path):
    index.fail(r"torch-3\.1\.1", 403)
    assert list(bisect(tmp_path, script=BREAKS_AT_3_1_1, code=3)) == ["format", "error"]


def test_by_date_the_day_the_package_and_a_pin_that_was_tried(index, tmp_path):
    index.add(torch_wheel("3.0.0", requires=["lib"]), wheel("lib", "1.0"), wheel("other", "1.0"))
    index.add(wheel("lib", "2.0"), wheel("other", "1.1"), uploaded="2021-06-16")
    index.add(wheel("lib", "2.1"), uploaded="2021-09-01")
    configure(tmp_path, '["3.0.0"]', 'requirements = ["other"]')
    script = "import lib; assert lib.__version__ < '2'"
    found = bisect(tmp_path, "--good", "2021-06-01", "--bad", "2021-09-02", script=script, code=1)
    assert (found["last_good"], found["first_bad"]) == ("2021-06-15", "2021-06-16")
    assert (found["package"], found["pin"]) == ("lib", "lib<2.0")
    last = found["steps"][-1]
    assert (last["date"], last["pins"], last["outcome"]) == ("2021-09-02", ["lib<2.0"], "good")
    assert sum(not step["reused"] for step in found["steps"]) <= 5


def test_by_date_torch_itself_can_be_the_one(index, tmp_path):
    index.add(torch_wheel("3.1.0", requires=["blas==1"]), wheel("blas", "1"))
    index.add(torch_wheel("3.1.1", requires=["blas==2"]), wheel("blas", "2"), uploaded="2021-01-03")
    dates = ("--good", "2021-01-01", "--bad", "2021-01-04")
    found = bisect(tmp_path, *dates, script=BREAKS_AT_3_1_1, code=1)
    assert (found["first_bad"], found["pin"]) == ("2021-01-03", "torch<3.1.1")


@pytest.mark.parametrize(("flags", "code"), [([], 0), (["--no-limits"], 1)])
def test_limits_hide_what_they_guard_against_until_turned_off(index, tmp_path, flags, code):
    index.add(torch_wheel("2.1.2"), wheel("numpy", "1.26.4"))
    index.add(wheel("numpy", "2.0.0"), uploaded="2024-06-16")
    flags = [*flags, "--with", "numpy", "--good", "2024-06-15", "--bad", "2024-06-16"]
    found = bisect(tmp_path, *flags, script="import numpy; assert numpy.__version__<'2'", code=code)
    assert found["pin"] == ("numpy<2.0.0" if code else None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--good", "3.3.0", "--bad", "3.3.0"], "nothing to search"),
        (["--good", "3.4.0"], "--good NEWER --bad OLDER"),
        (["--good", "3.0.7", "--python", PYTHON], "Choose from 3.0.0, 3.0.1"),
        (["--good", "3.0.0", "--bad", "2021-01-01"], "dates at both ends"),
        (["--good", "2021-02-01", "--bad", "2021-01-01"], "must come before"),
        (["--good", "2021-02-30"], "is no date"),
        (["--good", "spring"], "neither a torch version nor a date"),
        (["--good", "2019-01-01"], "no build to start from"),
        (["--from", "absent.txt"], "absent.txt"),
    ],
)
def test_bad_usage(releases, tmp_path, flags, message):
    assert message in bisect(tmp_path, *flags, script="pass", code=2, json=False).stderr


def test_a_config_with_several_pythons_needs_a_choice(tmp_path):
    (tmp_path / "torchproof.toml").write_text('[matrix]\npython=["3.9","3.10"]\ntorch="latest"')
    assert "--python" in bisect(tmp_path, script="pass", code=2)["error"]


def test_a_command_that_does_not_exist_is_no_verdict(releases, tmp_path):
    assert "--with" in torchproof("bisect", "--", "no-such-command", cwd=tmp_path, code=2).stderr


def test_a_projects_own_pin_of_torch_is_only_the_bad_end(releases, index, tmp_path):
    index.add(wheel("lib", "1.0"))
    (tmp_path / "requirements.txt").write_text("torch==3.0.1\nlib\n")
    script = "import lib, time, torch; time.sleep(600 * (torch.__version__ != '3.0.0'))"
    found = bisect(tmp_path, "--from", "requirements.txt", "--timeout", 8, script=script, code=1)
    assert (found["last_good"], found["first_bad"]) == ("3.0.0", "3.0.1")
    assert found["steps"][0]["reason"] == "still running after 8 s"


def test_the_variant_is_chosen_on_the_pytorch_index(index, tmp_path):
    for version in ("3.1.0", "3.1.1"):
        index.add(torch_wheel(f"{version}+cpu"), folder="whl/cpu")
        index.add(torch_wheel(f"{version}+cu121", cuda="12.1"), folder="whl/cu121")
    configure(tmp_path, '"latest"', f'[indexes]\npytorch = "{index.pytorch_url}"')
    found = bisect(
        tmp_path, "--source", "pytorch", "--cuda", "12.1", script=BREAKS_AT_3_1_1, code=1
    )
    assert found["changes"] == [{"package": "torch", "old": "3.1.0+cu121", "new": "3.1.1+cu121"}]
