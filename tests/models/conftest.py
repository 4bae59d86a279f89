"""Real models, which `make test-models` prepares with record.py."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("checks")


def pytest_addoption(parser):
    parser.addoption("--models", type=Path, required=True, help="the folder that record.py printed")


@pytest.fixture(scope="session")
def folder(request):
    return request.config.getoption("models")
