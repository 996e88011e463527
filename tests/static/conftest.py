import pytest
from checking import LIBRARY, SETTINGS, mypy


@pytest.fixture(scope="session")
def mypy_cache(tmp_path_factory):
    """Shared, so that the library and NumPy are read once."""
    return tmp_path_factory.mktemp("mypy_cache")


@pytest.fixture(scope="session")
def check(tmp_path_factory, mypy_cache):
    """What mypy says of some programs, given by name. They may ask for reports of unknown shapes."""

    def check(sources):
        folder = tmp_path_factory.mktemp("programs")
        (folder / "mypy.ini").write_text(SETTINGS + LIBRARY)
        for name, source in sources.items():
            (folder / f"{name}.py").write_text(source)
        return mypy(folder, "--cache-dir", mypy_cache, ".")

    return check
