"""The manual's code blocks and the examples run as written."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import pyro
import pytest

import bayestpp

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))

pytestmark = pytest.mark.filterwarnings("error::bayestpp.errors.ConvergenceWarning")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pyro.get_param_store().scope():
        yield


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_its_links_lead_somewhere(page):
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S)
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
        assert (page.parent / target).exists(), target
    for block in re.findall(r"^```python\n(.*?)^```", text, re.S | re.M):
        exec(compile(block, page.name, "exec"), namespace)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_runs(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert capsys.readouterr().out


def test_docstring_examples_hold():
    names = [module.name for module in pkgutil.walk_packages(bayestpp.__path__, "bayestpp.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    assert not [module.__name__ for module in modules if doctest.testmod(module).failed]


def test_every_public_name_resolves():
    assert all(getattr(bayestpp, name) is not None for name in bayestpp.__all__)


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"`(\w+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"))
    assert set(bayestpp.__all__) <= set(listed)
