import os
import signal
from pathlib import Path

import pytest

os.environ.setdefault("OMP_NUM_THREADS", "1")  # test workers already fill the cores
os.environ.setdefault("MPLBACKEND", "Agg")
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores Ctrl-C


@pytest.fixture(scope="session")
def reference_data():
    """The folder of published data sets, whose licences keep them out of this repository."""
    if not (folder := os.environ.get("BAYESTPP_DATA")):
        pytest.skip("set BAYESTPP_DATA to the folder of reference data sets")
    return Path(folder)
