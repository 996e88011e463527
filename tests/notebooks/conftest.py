import os

import pytest


@pytest.fixture
def mypy_cache(tmp_path_factory, monkeypatch):
    """One for all these tests, so that the libraries are read once."""
    if "MYPY_CACHE_DIR" not in os.environ:
        monkeypatch.setenv("MYPY_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "notebook_types"))
