import pytest

from harness.manifests import policy
from harness.scene import APP, PODS


@pytest.fixture
def serve(start_broker):
    """serve(*policies, **flags) gives a broker that knows the usual pods."""
    return lambda *policies, pods=PODS, **settings: start_broker(list(policies), pods, **settings)


@pytest.fixture
def app_with(serve):
    """app_with(*grants, **flags) gives the client of a pod that has just these grants."""
    return lambda *grants, **settings: serve(policy("for-app", *grants), **settings).client(APP)
