import pytest

from support.miniature import Miniature, cublas, nccl, torch


@pytest.fixture
def env(tmp_path):
    """Healthy. The space in its path is for the commands that must work as pasted."""
    return Miniature.create(tmp_path / "my env", torch(), cublas(), nccl())


@pytest.fixture
def shop(index, monkeypatch, tmp_path):
    """The index that pasted commands install from."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.url)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    index.add(torch(), cublas(), nccl())
    return index
