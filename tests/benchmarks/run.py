"""Measure, and write the tables and plot of docs/benchmarks.md. Arguments pick some sections."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "benchmarks.md"
BLOCK = re.compile(r"<!-- (\w+) -->\n.*?<!-- end -->", re.S)

if __name__ == "__main__":
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
    for name in sys.argv[1:] or BLOCK.findall(PAGE.read_text("utf-8")):
        block = f"<!-- {name} -->\n\n{import_module(name).measure()}\n<!-- end -->"
        print(block)
        page = PAGE.read_text("utf-8")
        old = next(match[0] for match in BLOCK.finditer(page) if match[1] == name)
        PAGE.write_text(page.replace(old, block), "utf-8")
