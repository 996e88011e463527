"""The Python blocks of each page run in order, as one script."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page)), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert runpy.run_path(str(script), run_name="__main__").keys() & {"mu", "nn", "optim", "Tensor"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+\.\w+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_recipe_for_an_operation_works_in_three_files(tmp_path):
    for folder in ("benchmarks", "mushin_py", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    page = (ROOT / "docs" / "adding-an-operation.md").read_text(encoding="utf-8")
    steps = re.findall(r"^## \d\..*?`([\w/]+\.py)`.*?```text\n(.*?)```", page, re.DOTALL | re.MULTILINE)
    # At the end of the module, before the first method, and at the top of the list.
    places = (r"\Z", r"^(?=    def )", r"(?<=^ELEMENTWISE = \[\n)")
    for (path, code), place in zip(steps, places, strict=True):
        source = (tmp_path / path).read_text(encoding="utf-8")
        at = re.search(place, source, re.MULTILINE).start()
        (tmp_path / path).write_text(source[:at] + code + source[at:], encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "tests/operations", "-k", "exp2 or has_a_row", "-v", "-n0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and re.search(r"exp2.*PASSED", done.stdout), done.stdout + done.stderr
