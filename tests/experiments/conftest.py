import pytest

from sequoia.results import Results


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes longer than a small run."""
    monkeypatch.setattr(Results, "make_plots", lambda _: {})
