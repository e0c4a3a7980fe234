import os
from pathlib import Path

import pytest

SAMPLES = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True, scope="session")
def _private_folders(tmp_path_factory):
    """Keeps the tests from queueing behind a real run on this host, and out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("INFERSWEEP_LOCK_DIR", str(tmp_path_factory.mktemp("leases")))
        patch.setenv("INFERSWEEP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Each of the many jobs would compile the package.
        yield


@pytest.fixture(scope="session")
def samples():
    """Real third-party files, which are kept beside the checkout."""
    if not SAMPLES.is_dir():
        message = f"the sample files are not at {SAMPLES}"
        if os.environ.get("CI") and not os.environ.get("INFERSWEEP_SAMPLES_OPTIONAL"):
            pytest.fail(message)
        pytest.skip(message)
    return SAMPLES


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
