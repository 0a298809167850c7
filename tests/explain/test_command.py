import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import COMMAND, torchproof
from torchproof._cli.output import print_findings
from torchproof._explain.explain import explain
from torchproof._knowledge.faults import finding

REPORTS = Path(__file__).parent / "reports"
CHECKPOINT = Path(__file__).parent / "checkpoints" / "1.13.1-state-zip.pt"
ERROR = b"RuntimeError: Numpy is not available\n"


def findings_of(name):
    return {found.id: found for found in explain(REPORTS / name).findings}


def test_a_dead_pipe_on_windows_points_at_the_workers_and_the_checkpoint():
    (found,) = findings_of("windows-pipe.txt").values()
    assert found.id == "worker-died"
    assert "cut off" in found.remedy
    assert "--probe dataloader" in found.remedy


def test_three_causes_on_two_servers_are_kept_apart():
    found = findings_of("two-servers.txt")
    assert list(found) == ["cuda-library-mix", "port-in-use", "mixed-gpu-models", "nccl-error"]
    assert "libcublas.so.11 needs free_gemm_select from libcublasLt.so.11" in (
        found["cuda-library-mix"].summary
    )
    assert found["port-in-use"].evidence == "RuntimeError: Address already in use"
    assert found["nccl-error"].follows_from == "port-in-use"
    assert "sm_86" not in found["mixed-gpu-models"].evidence  # CUDA 11.0's sm_80 code runs there
    assert "NCCL_P2P_DISABLE=1" in found["mixed-gpu-models"].remedy


def test_blue_screens_clear_the_packages():
    (found,) = findings_of("blue-screens.txt").values()
    assert (found.id, found.blame) == ("worker-died", "host")
    assert "unlikely to be at fault" in found.summary


def test_scenes_blame_the_data_and_the_loader():
    blames = {kind: found.blame for kind, found in findings_of("scenes.txt").items()}
    assert blames == {"ragged-batch": "data", "checkpoint-wrong-loader": "code"}


def test_a_large_batch_is_not_called_out_of_memory():
    (found,) = findings_of("large-batch.txt").values()
    assert (found.id, found.blame) == ("index-overflow", "torch")
    assert "large-index" in found.remedy
    assert "bisect" in found.remedy


def test_json_from_standard_input():
    report = (REPORTS / "blue-screens.txt").read_text().encode("utf-16")
    result = torchproof("explain", "-", "--json", stdin=report, code=1).json
    assert list(result) == ["format", "environment", "findings"]
    assert result["environment"]["driver"] == "451.22"
    assert list(result["findings"][0]) == ["id", "blame", "summary", "evidence", "remedy"]


def test_it_says_when_it_recognises_nothing():
    ran = torchproof("explain", "-", stdin=b"ZeroDivisionError: division by zero", code=0)
    assert ran.stdout.startswith("Recognised nothing")


def test_a_checkpoint_through_a_pipe():
    ran = torchproof("explain", "-", stdin=CHECKPOINT.read_bytes(), code=0)
    assert "File: whole (zip" in ran.stdout
    assert "torch 1.5 or later" in ran.stdout


@pytest.mark.parametrize(("name", "cause"), [("absent.log", "can't read it"), ("", "a folder")])
def test_a_path_that_is_no_file(tmp_path, name, cause):
    assert cause in torchproof("explain", tmp_path / name, code=2).stderr


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("job.log.gz", gzip.compress(ERROR, mtime=0)),
        ("cut.log.gz", gzip.compress(ERROR * 9, mtime=0)[:-8]),
        ("rotated.log", bytes(20_000) + ERROR),
        ("issue.html", b"<!DOCTYPE html><pre>" + ERROR),
        ("nohup", b"\xff\xfa caf\xe9 \x08\x08\x1b[0m\n" + ERROR),
    ],
)
def test_logs_that_look_like_something_else(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [found.id for found in explain(tmp_path / name).findings] == ["numpy-abi"]


def test_an_empty_log_is_no_truncated_checkpoint(tmp_path):
    (tmp_path / "job.log").touch()
    assert explain(tmp_path / "job.log").findings == ()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_memory_does_not_grow_with_the_log():
    def peak_after(process, megabytes):
        lines = b"".join(b"step %d loss 0.%d\n" % (step, step) for step in range(50_000))
        for _ in range(megabytes):
            process.stdin.write(lines[: 2**20])
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "explain", "-"], **pipes) as process:
        early, late = peak_after(process, 3), peak_after(process, 20)
        assert b"numpy-abi" in process.communicate(ERROR)[0]
    assert late - early < 10


def test_the_terminal_form_keeps_text_inert_and_commands_whole(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    command = "torchproof pick " + "--gpu T4 " * 20 + "--os linux"
    evidence = "[red]x[/red] \x1b]0;title\x07\x1b[2J\u202e"
    print_findings([finding("worker-died", evidence, command=command)])
    printed = capsys.readouterr().out
    assert "[red]x[/red]" in printed
    assert not set(printed) & set("\x1b\x07\u202e")
    assert command in printed
    assert "`torchproof doctor --probe dataloader`" in printed
