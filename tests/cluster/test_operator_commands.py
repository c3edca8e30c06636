"""The cluster-wide commands, with nodes that cannot answer and operators who may not ask."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor

import yaml

from harness import daemons, manifests
from harness.commands import answer, could_not_answer, said
from harness.process import ROOT, binary
from harness.seal import NODE_ADDRESS, NODE_NAME
from harness.simulator import PAYMENTS
from harness.traffic import await_outcome
from harness.wait import wait_for
from harness.workloads import container

BROKER_LABELS = {"app.kubernetes.io/name": "imds-broker", "app.kubernetes.io/component": "broker"}


def add_node(cluster, cleanup, name, kubelet_port=1, labels=None):
    """A Node with no machine behind it."""
    status = {
        "addresses": [{"type": "InternalIP", "address": NODE_ADDRESS}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}},
    }
    cluster.api("POST", "/api/v1/nodes", manifests.node(labels, name) | {"status": status})
    cleanup.callback(cluster.api, "DELETE", f"/api/v1/nodes/{name}")


def test_a_node_with_no_broker_or_a_silent_one_does_not_fail_the_others(broker, workloads, cluster, cleanup):
    workloads.grant("app", PAYMENTS.grant())
    app = workloads.run_pod("app")
    await_outcome(app.client(), "payments")
    add_node(cluster, cleanup, "windows", labels={"kubernetes.io/os": "windows"})
    _, row, *rest = said(cluster.cli("status")).splitlines()
    assert rest[-1].startswith("windows: unsupported")
    assert row.split()[:4] == [NODE_NAME, "yes", "enforce", "active"]

    with cluster.node.entered():
        mute_kubelet = cleanup.enter_context(socket.create_server((NODE_ADDRESS, 0)))
    add_node(cluster, cleanup, "bare")
    add_node(cluster, cleanup, "silent", mute_kubelet.getsockname()[1])
    for name in ("bare", "silent"):
        cleanup.callback(
            cluster.api, "DELETE", f"{workloads.path}/pods?fieldSelector=spec.nodeName={name}&gracePeriodSeconds=0"
        )
    its_broker = {"labels": BROKER_LABELS, "containers": [container(name="broker")]}
    silent = workloads.create_pod("broker", nodeName="silent", hostNetwork=True, **its_broker)
    # The labels alone do not make a broker.
    stranded = workloads.create_pod("stranded", nodeName="bare", **its_broker)

    commands = [
        ("status", "-o", "json"),
        ("who-can", PAYMENTS.object_id),
        ("suggest",),
        ("explain", str(silent)),
        ("explain", str(stranded)),
        ("explain", str(app)),
    ]
    # Most of these wait for the silent node, so they do it together.
    with ThreadPoolExecutor(len(commands)) as pool:
        status, who_can, suggest, on_silent, on_bare, on_healthy = pool.map(lambda each: cluster.cli(*each), commands)

    nodes = {each["node"]: each for each in answer(status, 1)["nodes"]}
    assert [name for name, each in nodes.items() if each["ready"]] == [NODE_NAME]
    assert "no broker" in nodes["bare"]["error"] and "does not answer" in nodes["silent"]["error"]
    assert nodes[NODE_NAME]["cachedTokens"] > 0 and nodes[NODE_NAME]["syncAgeSeconds"] is not None

    assert str(app) in said(who_can)
    said(suggest, 1)
    for done in (who_can, suggest):
        assert {"bare", "silent"} <= set(re.findall(r"^warning: node (\w+): ", done.stderr, re.MULTILINE))
        assert "windows" not in done.stderr
    could_not_answer(on_silent, "node silent", "does not answer")
    could_not_answer(on_bare, "node bare", "no broker")
    said(on_healthy)


def test_the_documented_rbac_is_enough_and_each_missing_part_is_named(broker, workloads, cluster, cleanup, tmp_path):
    workloads.grant("app", PAYMENTS.grant())
    app = workloads.run_pod("app")
    await_outcome(app.client(), "payments")

    token = cluster.api("POST", f"{workloads.path}/serviceaccounts/default/token", {"spec": {}})["status"]["token"]
    config = json.loads(daemons.FILES["kubeconfig"])
    config["users"][0]["user"] = {"token": token}
    env = cluster.env | {"KUBECONFIG": str(manifests.write(tmp_path / "kubeconfig", json.dumps(config)))}

    def operate(*arguments):
        return cluster.run([binary(), *arguments], env=env, check=False)

    def bind(role):
        binding = {
            "apiVersion": role["apiVersion"],
            "kind": f"{role['kind']}Binding",
            "metadata": role["metadata"],
            "roleRef": {"kind": role["kind"], "name": role["metadata"]["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": "default", "namespace": workloads.namespace}],
        }
        cluster.apply(role, binding)
        cleanup.callback(cluster.kubectl, "delete", "--filename=-", stdin=manifests.to_yaml([role, binding]))

    section = (ROOT / "docs/operations.md").read_text().split("### RBAC\n")[1]
    to_look, to_exec = yaml.safe_load_all(re.search(r"```yaml\n(.*?)```", section, re.DOTALL)[1])

    could_not_answer(operate("status"), "RBAC", "list", "pods")
    bind(to_look)
    wait_for(lambda: could_not_answer(operate("explain", str(app)), "RBAC", "pods/exec"), "the first role")
    could_not_answer(operate("who-can", PAYMENTS.client_id), "RBAC", "pods/exec")
    assert "pods/exec" in said(operate("status"), 1)
    bind(to_exec)
    wait_for(lambda: said(operate("status")), "the second role")
    said(operate("explain", str(app)))
    assert str(app) in said(operate("who-can", PAYMENTS.client_id))
