import pytest

from torchproof._model.config import Mirrors
from torchproof._stages.store import Store
from torchproof._system import shelf


@pytest.fixture
def store(index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")  # uv's back-off takes seconds
    yield Store(Mirrors())
    shelf.until_exit.close()
