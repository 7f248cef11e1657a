import joblib
import pytest
from hypothesis import settings

from stagewise.boosting import preparation
from stagewise.runtime.team import Team

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=15)
settings.load_profile("seeded")


@pytest.fixture
def team_sizes(monkeypatch):
    """Give a fit up to three threads, whatever the machine and the table, and list the size of every team."""
    sizes, enter = [], Team.__enter__
    monkeypatch.setattr(joblib, "cpu_count", lambda: 3)
    monkeypatch.setattr(preparation, "_VALUES_PER_THREAD", 1)
    monkeypatch.setattr(Team, "__enter__", lambda team: sizes.append(team.size) or enter(team))
    return sizes
