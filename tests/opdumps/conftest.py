import pytest
from dumps import analyse, write_dump


@pytest.fixture
def of(tmp_path):
    """Analyses rows, by way of a file."""
    return lambda rows, **keys: analyse(write_dump(tmp_path / "dump.csv", rows), **keys)
