"""A `project` fixture whose runs of a paper's suite are shorter. Import it to use it."""

import gc

import pytest

# An inner run forgets what it imports.
import paperclaims.impl.models.endpoint  # noqa: F401
from paperclaims.fixtures.catalogue import catalogue


@pytest.fixture(name="project")
def quick_project(project, monkeypatch):
    """An inner run's garbage collections visit every object that is not frozen."""
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p no:langsmith_plugin")
    catalogue()
    gc.freeze()
    yield project
    gc.unfreeze()
