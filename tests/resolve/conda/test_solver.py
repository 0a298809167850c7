import pytest

from support.local_channel import HOST_SUBDIR, LocalChannel
from torchproof._errors import ToolError
from torchproof._resolve.conda.tool import solver_executable


@pytest.fixture
def host_channel(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("MAMBA_EXE", "CONDA_EXE"):
        monkeypatch.delenv(name, raising=False)
    return LocalChannel(tmp_path, HOST_SUBDIR)


def test_the_users_own_is_found_behind_a_shell_function(host_channel, tmp_path, monkeypatch):
    program = tmp_path / "bin" / "conda.exe"
    program.parent.mkdir()
    program.touch(mode=0o755)
    monkeypatch.setenv("CONDA_EXE", str(program))
    assert solver_executable(host_channel.mirrors) == program


def test_with_none_micromamba_comes_from_the_channel(host_channel):
    host_channel.add("micromamba", "2.9.0")
    program = solver_executable(host_channel.mirrors)
    assert "2.9.0" in [p.read_text() for up in program.parents[:3] for p in up.glob("share/*")]


def test_with_none_to_be_had_it_says_what_to_install(host_channel):
    with pytest.raises(ToolError, match="Install micromamba"):
        solver_executable(host_channel.mirrors)
