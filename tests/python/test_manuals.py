"""Runs the snippets of the README and of the pages for users, as a reader would after `make demo`."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from helpers import BUILD, ROOT, run_sprat

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def checkout(tmp_path, demo):
    (tmp_path / "include").symlink_to(ROOT / "include")
    (tmp_path / "build").mkdir()
    shutil.copy(demo, tmp_path / "build")
    for path in [BUILD / "sprat", *BUILD.glob("libsprat*.so*")]:
        (tmp_path / "build" / path.name).symlink_to(path)
    return tmp_path


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_shell_and_c(checkout, page):
    (checkout / "step.c").write_text("".join(snippets(page, "c")))
    script = "".join(block for block in snippets(page, "sh") if not block.startswith("make "))
    output = subprocess.check_output(["sh", "-ec", script], cwd=checkout, text=True)
    assert "p99" in output and (checkout / "profile.html").exists()
    if "step.c" in script:
        np.save(checkout / "zeros.npy", np.zeros((1, 3, 64, 64), np.float32))
        run_sprat("run", "demo.sprat", "--input", "zeros.npy", "--output-dir", ".", cwd=checkout)
        assert float(output.split()[-1]) == pytest.approx(np.load(checkout / "output_0.npy")[0, 0], abs=1e-6)


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/tensor-api.md", "docs/training.md", "docs/migrating.md"]
)
def test_python(checkout, page):
    script = "".join(snippets(page, "python"))
    assert "import sprat" in script
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    subprocess.run([sys.executable, "-c", script], cwd=checkout, env=env, check=True)


def test_links_lead_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
    assert {page.name for page in PAGES[1:]} <= {link.split("/")[-1] for page, link in links if page == PAGES[0]}
