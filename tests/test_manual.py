"""The examples in the README and the manual run, and the package is light to import."""

import base64
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md")), *NOTEBOOKS]


@pytest.fixture
def _figures_off_screen():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def code_cells(notebook):
    cells = json.loads(notebook.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def examples(page):
    if page.suffix == ".ipynb":
        return ["".join(cell["source"]) for cell in code_cells(page)]
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.usefixtures("_figures_off_screen")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if examples(page) and page.name != "recipes.md"],  # See test_recipes.
    ids=lambda page: page.name,
)
def test_examples_run(page):
    namespace = {"__name__": page.stem}
    for number, code in enumerate(examples(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), namespace)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)
def test_notebooks_are_saved_with_small_figures(notebook):
    cells = code_cells(notebook)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert not any(cell["metadata"] for cell in cells)
    shown = [
        output for cell in cells for output in cell["outputs"] if output.get("name") != "stdout"
    ]
    figures = [base64.b64decode(output.get("data", {}).get("image/png", "")) for output in shown]
    assert figures
    assert all(figure.startswith(b"\x89PNG") and len(figure) < 60_000 for figure in figures)


def test_every_page_is_listed():
    readme, index = (
        ROOT.joinpath(name).read_text("utf-8") for name in ("README.md", "docs/index.md")
    )
    assert [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme
    ] == []
    assert [path.name for path in NOTEBOOKS if f"/{path.name})" not in index] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+\.\w+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_import_loads_no_extra_and_starts_no_device():
    code = """
import sys, jax, kernax
assert "kernax.kernels" not in sys.modules
from kernax import *
assert not {"sklearn", "matplotlib", "optax", "pandas", "tqdm"} & set(sys.modules)
assert not {"equinox", "flax", "orbax"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # Refused once a back end has started.
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)
