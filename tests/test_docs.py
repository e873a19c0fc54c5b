"""The manual's code runs as it stands, with fewer draws."""

import re
from functools import partial
from pathlib import Path

import pymc as pm
import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", PAGES)
def test_code_blocks(page, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pm, "sample", partial(pm.sample, 100, tune=100, random_seed=0))
    names = {}
    for block in PAGES[page]:
        exec(compile(block, page, "exec"), names)
    assert "idata" not in names or names["idata"].posterior.sizes["draw"] == 100
