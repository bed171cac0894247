import pytest

from tests.e2e.agents.model import Model


@pytest.fixture
def upstream():
    with Model() as model:
        yield model
