import os
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

plt.switch_backend("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """Reads a published data set that the project may not redistribute."""
    folder = os.environ.get("PMDE_REFERENCE_DATA")
    if not folder:
        pytest.skip("PMDE_REFERENCE_DATA does not name the folder of published data sets")
    return lambda name: pd.read_csv(Path(folder) / name)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
