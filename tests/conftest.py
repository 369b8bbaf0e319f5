"""pytest also loads this file for `paperclaims run` in a clone, so its imports stay light."""

import os

import pytest
from hypothesis import settings
from mock_server import MockServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def imported_once():
    """pytester forgets the modules that a run imports, and compiled ones cannot be loaded twice."""
    import tiny  # noqa: F401

    import paperclaims.fixtures.supply
    import paperclaims.reports.execution
    import paperclaims.reports.recording  # noqa: F401


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No test sees the developer's settings, keys or cache, or can download a dataset."""
    for name in list(os.environ):
        if name.startswith(("PAPERCLAIMS_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PAPERCLAIMS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PAPERCLAIMS_DATA_MIRROR", str(tmp_path / "mirror"))


@pytest.fixture
def project(pytester, monkeypatch):
    from project import Project

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    return Project(pytester)


@pytest.fixture
def server():
    mock = MockServer()
    yield mock
    mock.close()


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    import tiny

    return tiny.save(tmp_path_factory.mktemp("models") / "tiny")
