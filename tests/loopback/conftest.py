import pytest

from harness.manifests import policy
from harness.process import run
from harness.scene import APP, PODS


@pytest.fixture
def serve(start_broker):
    """serve(*policies, **flags) gives a broker that knows the usual pods."""
    return lambda *policies, pods=PODS, **settings: start_broker(list(policies), pods, **settings)


@pytest.fixture
def app_with(serve):
    """app_with(*grants, **flags) gives the client of a pod that has just these grants."""
    return lambda *grants, **settings: serve(policy("for-app", *grants), **settings).client(APP)


@pytest.fixture
def admin_socket(tmp_path_factory):
    """A short path, since a socket's is limited to about 100 bytes."""
    return tmp_path_factory.mktemp("admin") / "socket"


@pytest.fixture
def operate(admin_socket):
    """operate("status") runs a command against the broker that was given `admin_socket`."""
    return lambda *arguments: run(*arguments, "--admin-socket", admin_socket)
