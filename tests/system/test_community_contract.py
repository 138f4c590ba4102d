"""The model contract for `community`, which is too slow for the contract tier."""

import pytest

from contract.test_models import *  # noqa: F403


@pytest.fixture
def model():
    return "community"
