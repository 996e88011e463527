"""What MkDocs needs in order to build pages that are also read in the repository."""

import importlib
import inspect
import json
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
#: A link from a page to a program elsewhere in the repository.
OUTSIDE = re.compile(r"\]\(\.\./([\w./-]+\.(?:py|ipynb))\)")


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in OUTSIDE.findall(page.content_string)}
    for path in sorted(linked):
        files.append(File.generated(config, path, abs_src_path=str(ROOT / path)))
    return files


def on_page_markdown(markdown, **context):
    markdown = OUTSIDE.sub(r"](\1)", markdown)
    return re.sub(r"<!-- names of (\S+) -->", lambda found: "\n".join(entries(found[1])), markdown)


def entries(module_name):
    module = importlib.import_module(module_name)
    exported = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
    for name, thing in exported.items():
        if inspect.ismodule(thing):
            continue
        yield f"::: {module_name}.{name}"
        if inspect.isclass(thing):
            yield f"    options: {json.dumps({'members': members(thing, exported.values())})}"
        yield ""


def members(owner, exported):
    """The public members of a class, without those that it has from a class that is listed beside it."""
    bases = [base for base in owner.__mro__ if base.__module__.startswith("mushin_py")]
    listed = [base for base in bases[1:] if any(base is thing for thing in exported)]
    own = [base for base in bases if not any(base in other.__mro__ for other in listed)]
    names = {name for base in own for name in vars(base) if not name.startswith("_") or name == "__call__"}
    return sorted(names)
