"""The files in checkpoints/ were saved by the torch release that their names start with."""

import gzip
import io
import json
import pickle
import struct
import subprocess
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchproof._errors import InputError
from torchproof._explain.checkpoint import containers, pickles
from torchproof._explain.checkpoint.examine import examine_checkpoint
from torchproof._explain.explain import explain
from torchproof._explain.logs.causes import explain_text

FOLDER = Path(__file__).parent / "checkpoints"
ZIP = (FOLDER / "1.13.1-state-zip.pt").read_bytes()
LEGACY = (FOLDER / "1.0.0-state-legacy.pt").read_bytes()
_HEADER = json.dumps({"w": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}).encode()
SAFETENSORS = struct.pack("<Q", len(_HEADER)) + _HEADER + bytes(16)


def short(value):
    return f"{len(value)} bytes" if isinstance(value, bytes) else str(value)


def examine(content, name="model.pt"):
    checkpoint, findings = examine_checkpoint(io.BytesIO(content), name)
    return checkpoint, findings[0] if findings else None


def zipped(entries, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def changed(**changes):
    with zipfile.ZipFile(io.BytesIO(ZIP)) as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    entries |= {name.replace("_", "/").replace("pkl", "data.pkl"): v for name, v in changes.items()}
    return zipped({f"archive/{name}": data for name, data in entries.items() if data is not None})


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.pt"))
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "format", "oldest"),
    [
        ("1.0.0-state-legacy", "legacy", "1.0"),
        ("1.5.1-state-zip", "zip", "1.4"),
        ("1.13.1-state-zip", "zip", "1.5"),
        ("2.16.0-state-zip", "zip", "1.5"),
        ("2.16.0-builtin-zip", "zip", "1.5"),
        ("2.16.0-fp8-zip", "zip", "2.2"),
    ],
)
def test_whole_files_give_no_finding(name, format, oldest):
    result = explain(FOLDER / f"{name}.pt")
    seen = result.checkpoint
    assert (seen.state, seen.format, seen.oldest_torch) == ("whole", format, oldest)
    assert (seen.devices, seen.refused, result.findings) == (("cpu",), (), ())


@pytest.mark.parametrize("name", ["2.16.0-extras-zip", "1.13.1-extras-legacy"])
def test_what_weights_only_refuses_is_listed(name):
    result = explain(FOLDER / f"{name}.pt")
    assert result.checkpoint.state == "whole"
    assert {"argparse.Namespace", "numpy.dtype"} < set(result.checkpoint.refused)
    assert not [name for name in result.checkpoint.refused if name.startswith("torch")]
    assert [finding.id for finding in result.findings] == ["checkpoint-weights-only"]


def test_a_newer_pickle_protocol_is_beyond_allowing():
    checkpoint, finding = examine((FOLDER / "2.16.0-proto4-zip.pt").read_bytes())
    assert (checkpoint.storages, checkpoint.refused) == (2, ())
    assert "protocol 4" in finding.evidence


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_nothing_is_unpickled(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return subprocess.call, (["touch", str(tmp_path / "ran")],)

    _, finding = examine(
        changed(pkl=pickle.dumps(["x" * 5000, Trap()], protocol, fix_imports=False))
    )
    assert "subprocess.call" in finding.summary
    assert finding.remedy.startswith("Don't load it")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("whole", "start"), [(ZIP, 2), (LEGACY, 1), (SAFETENSORS, 10)], ids=short)
def test_a_file_cut_anywhere_is_truncated(whole, start):
    lengths = [0, *range(start, 700), *range(700, len(whole), 61), len(whole) - 1]
    kinds = {examine(whole[:length])[1].id for length in lengths if length < len(whole)}
    assert kinds == {"checkpoint-truncated"}


def test_a_download_that_reserved_its_space_is_truncated():
    assert examine(ZIP[:3000].ljust(len(ZIP), b"\0"))[0].state == "truncated"


@pytest.mark.parametrize(
    ("content", "evidence"),
    [
        (ZIP[:2000] + b"\xff" * 8 + ZIP[2008:], "checksum"),
        (changed(data_0=None), "data/0"),
        (changed(data_0=b"short"), "5 of 4,800"),
        (changed(pkl=b"\x80\x02]"), "ends too early"),
        (changed(version=None), "version"),
        (LEGACY.replace(b"\xb0\x04\0\0\0\0\0\0", b"\xb0\x05\0\0\0\0\0\0"), "not the one announced"),
    ],
    ids=short,
)
def test_damage(content, evidence):
    _, finding = examine(content)
    assert finding.id == "checkpoint-damaged"
    assert evidence in finding.evidence


def test_a_format_version_from_the_future():
    assert examine(changed(version=b"11\n"))[1].id == "checkpoint-newer-torch"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", "web page"),
        (b'{"error": "Entry not found"}', "text"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (gzip.compress(ZIP), "gzip"),
        (tarred(), "tar archive"),
        (zipped({"model.pt": ZIP}), "zip archive"),
        (zipped({"a.npy": b""}), ".npz"),
        (SAFETENSORS, "safetensors"),
        (bytes(4096), "zeros"),
        (bytes(range(256)), "no format"),
    ],
    ids=short,
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, words):
    (tmp_path / "model.pt").write_bytes(content)
    (finding,) = explain(tmp_path / "model.pt").findings
    assert finding.id == "checkpoint-not-a-checkpoint"
    assert words in finding.summary


@pytest.mark.parametrize(
    ("content", "name", "format"),
    [
        (SAFETENSORS, "model.safetensors", "safetensors"),
        (zipped({"m/constants.pkl": b"", "m/version": b"3"}), "model.pt", "torchscript"),
    ],
    ids=short,
)
def test_whole_files_of_neighbouring_formats(content, name, format):
    checkpoint, finding = examine(content, name)
    assert (checkpoint.format, checkpoint.state, finding) == (format, "whole", None)


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (containers, "MAX_PICKLE_BYTES"),
        (containers, "MAX_DIRECTORY_BYTES"),
        (pickles, "MAX_OPCODES"),
    ],
)
def test_past_a_limit_the_file_is_refused_by_name(monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    with pytest.raises(InputError, match=r"1\.13\.1-state-zip\.pt: .* the limit of 20"):
        explain(FOLDER / "1.13.1-state-zip.pt")


def test_a_huge_value_in_the_pickle_is_skipped_not_held():
    content = pickle.dumps("x" * 40_000_000, 2)
    bomb = zipped({"a/data.pkl": content, "a/version": b"3"}, zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        assert examine(bomb)[0].state == "whole"
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@given(st.sampled_from([ZIP, LEGACY, SAFETENSORS]), st.data())
def test_any_corruption_gets_an_answer(whole, data):
    content = bytearray(whole)
    places = st.integers(-min(400, len(whole)), min(600, len(whole) - 1))
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=6)):
        content[place] = byte
    checkpoint, finding = examine(bytes(content))
    assert checkpoint.state == "whole" or finding.evidence


@pytest.mark.real
@pytest.mark.parametrize("content", [ZIP[:3000], LEGACY[:3000], b"", b"<html>"], ids=short)
def test_the_file_and_torchs_own_error_get_the_same_answer(real_torch, tmp_path, content):
    (tmp_path / "model.pt").write_bytes(content)
    load = [real_torch.python, "-c", "import torch; torch.load('model.pt')"]
    error = subprocess.run(load, cwd=tmp_path, capture_output=True, text=True).stderr
    assert [finding.id for finding in explain_text(error)] == [examine(content)[1].id]
