import pytest

from torchproof._model.config import Mirrors
from torchproof._store import slots
from torchproof._store.store import Store


@pytest.fixture
def store(index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")  # uv's back-off takes seconds
    yield Store(Mirrors())
    slots.until_exit.close()
