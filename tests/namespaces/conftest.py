"""A sealed node with two pods, the simulator as its IMDS, and brokers that intercept."""

import itertools

import pytest

from harness import manifests
from harness.broker import Broker
from harness.seal import NODE_ADDRESS, Seal, SealedSimulator
from harness.simulator import PAYMENTS


@pytest.fixture
def seal(cleanup):
    return cleanup.enter_context(Seal())


@pytest.fixture
def simulator(seal, cleanup, tmp_path):
    return cleanup.enter_context(SealedSimulator(seal, tmp_path, {"rateLimits": False}))


@pytest.fixture
def granted(seal):
    """A pod that policy gives the identity `payments`."""
    return seal.add_pod()


@pytest.fixture
def denied(seal):
    """A pod that policy gives nothing."""
    return seal.add_pod()


@pytest.fixture
def nft(seal):
    """nft(command) runs the real program on the sealed node, and gives what it printed."""
    return lambda command: seal.node.run(["nft", command]).stdout


@pytest.fixture
def start_broker(seal, simulator, granted, denied, cleanup, tmp_path):
    """start_broker(port=2590, **flags) gives a `Broker` on the node, once it is ready."""
    folders = (tmp_path / f"broker-{number}" for number in itertools.count())
    policies = [manifests.policy("payments", PAYMENTS.grant(), subjects=[manifests.subject(service_account="api")])]
    pods = [
        manifests.namespace("default"),
        manifests.pod("granted", granted.address, service_account="api"),
        manifests.pod("denied", denied.address),
    ]

    def start(port=2590, *, prefix=(), **flags):
        flags |= {"listen": f"{NODE_ADDRESS}:{port}", "intercept": True, "policies": policies, "pods": pods}
        broker = Broker(next(folders), simulator.url, prefix=[*seal.node.prefix, *prefix], **flags)
        cleanup.enter_context(broker)
        broker.operator = seal.node.client(broker.operator.address)
        broker.wait_until(lambda: broker.operator.get("/readyz").status == 200, "it was ready")
        return broker

    return start
