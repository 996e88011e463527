"""The mypy plugin that checks shapes: `plugins = mushin_py.mypy_plugin`."""

from mushin_py.mypy_plugin._plugin import plugin

__all__ = ["plugin"]
