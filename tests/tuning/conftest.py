import pytest

from zoo.system.progress import ProgressReporter
from zoo.tuning import planning


@pytest.fixture
def plan_search():
    """Return the state and the plan that `zoo.tune` would start with."""
    return lambda network, **keywords: planning.plan_search(
        planning.parse_search_options(network, keywords), ProgressReporter()
    )
