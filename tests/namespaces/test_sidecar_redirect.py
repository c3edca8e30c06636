"""`intercept sidecar`, which redirects within one pod's own network namespace."""

import socket

import pytest

from harness.process import run
from harness.simulator import KUBELET


def redirect(namespace, uid, upstream="http://169.254.169.254"):
    return run("intercept", "sidecar", "--upstream", upstream, "--sidecar-uid", uid, prefix=namespace.prefix)


def test_other_users_reach_the_sidecar_and_an_init_container_may_run_again(granted, nft):
    assert [redirect(granted, 65532).returncode for _ in range(2)] == [0, 0]
    with granted.entered():
        sidecar = socket.create_server(("127.0.0.1", 2590))
    with sidecar, granted.connect() as client, sidecar.accept()[0] as accepted:
        assert accepted.getpeername() == client.getsockname()
    rules = granted.run(["nft", "list", "ruleset"]).stdout
    assert rules.count("ip daddr 169.254.169.254 tcp dport 80 meta skuid != 65532 dnat to 127.0.0.1:2590") == 1
    assert nft("list ruleset") == ""


def test_the_sidecars_own_user_reaches_imds(granted, simulator):
    assert redirect(granted, 0).returncode == 0
    assert granted.client().token(client_id=KUBELET.client_id).status == 200
    assert len(simulator.requests(peer=granted.address)) == 1


def test_a_host_network_pod_cannot_replace_the_brokers_table(start_broker, seal, nft):
    start_broker()
    before = nft("list ruleset")
    assert "hostNetwork" in redirect(seal.node, 65532).stderr
    assert nft("list ruleset") == before


@pytest.mark.parametrize("upstream", ["169.254.169.254", "https://169.254.169.254", "http://imds", "http://[::1]"])
def test_an_upstream_that_no_rule_can_match_is_refused(granted, upstream):
    refused = redirect(granted, 65532, upstream)
    assert refused.returncode == 2
    assert "expected http:// and an IPv4 address" in refused.stderr
