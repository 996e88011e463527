"""Differentiable programs whose shapes mypy checks, on fused OpenCL kernels."""

import importlib as _importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mushin_py._public import *  # noqa: F403
else:
    # mypy imports this package to reach the plugin. NumPy and the run time would double a warm check.
    def __getattr__(name: str) -> object:
        if name == "nn":  # the checker needs it, but not the exporter, jit or the optimizers
            return _importlib.import_module("mushin_py.nn")
        if name == "__all__" or not name.startswith("_"):
            public = _importlib.import_module("mushin_py._public")
            globals().update({each: getattr(public, each) for each in ["__all__", *public.__all__]})
        if name not in globals():
            message = f"module {__name__!r} has no attribute {name!r}"
            if not name.startswith("_"):
                advice = _importlib.import_module("mushin_py._tensor.spellings").for_name(name)
                message += f": {advice}" if advice else ""
            raise AttributeError(message)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext mushin_py`: check each cell before it runs, in the context of the earlier ones."""
    from mushin_py._notebook.checker import start

    start(shell)


def unload_ipython_extension(shell: object) -> None:
    """`%unload_ext mushin_py`: stop checking cells."""
    from mushin_py._notebook.checker import stop

    stop(shell)
