"""`azure identities` and `attach --from-policies`, with nodes and policies from files."""

import re

import pytest

from harness import manifests
from harness.manifests import grant, policy
from harness.simulator import ARCHIVE, KUBELET, PAYMENTS, REPORTS, SCALE_SET, SCALE_SET_ID, SYSTEM

BATCH = "aks-batch-1-vmss"
BATCH_ID = SCALE_SET_ID.replace(SCALE_SET, BATCH)
POOL = "kubernetes.azure.com/agentpool"
POLICIES = [
    policy("everywhere", PAYMENTS.grant(), grant("Kubelet")),
    policy("batch", ARCHIVE.grant(), grant("SystemAssigned"), nodeSelector={"matchLabels": {POOL: "batch"}}),
]


def node(name, provider_id, labels):
    return manifests.node(labels, name) | {"spec": {"providerID": provider_id}}


NODES = [
    node("apps0", f"azure://{SCALE_SET_ID}/virtualMachines/0", {POOL: "apps"}),
    node("apps1", f"azure://{SCALE_SET_ID.lower()}/virtualMachines/1", {POOL: "apps"}),
    node("batch0", f"azure://{BATCH_ID}/virtualMachines/0", {POOL: "batch"}),
    node("virtual", "", {}),
]


@pytest.fixture
def azure(start_azure):
    return start_azure(otherScaleSets=[{"name": BATCH, "identities": ["kubelet"]}])


@pytest.fixture
def files(tmp_path):
    def write(nodes=NODES, policies=POLICIES):
        listed = {"apiVersion": "v1", "kind": "List", "items": nodes}
        saved_on_windows = "\ufeff" + manifests.to_yaml([listed]).replace("\n", "\r\n")
        nodes_file = manifests.write(tmp_path / "nodes.yaml", saved_on_windows)
        return "--nodes", nodes_file, "--policy", manifests.write(tmp_path / "policies.yaml", policies)

    return write


def test_json_has_the_ids_that_a_role_assignment_needs(azure):
    azure.simulator.attach("system")
    [pool] = azure.json("identities", "--vmss", SCALE_SET_ID)["scaleSets"]
    assert (pool["id"], pool["pool"], pool["missing"]) == (SCALE_SET_ID, "apps", [])
    shown = [
        (it["clientId"], it["principalId"], it["kubelet"]) for it in (pool["systemAssigned"], *pool["userAssigned"])
    ]
    expected = [(it.client_id, it.object_id, it == KUBELET) for it in (SYSTEM, KUBELET, PAYMENTS, REPORTS)]
    assert sorted(shown) == expected


def test_each_pool_shows_what_is_granted_there_and_what_is_missing(azure, files):
    result = azure("identities", *files())
    assert result.returncode == 1
    assert 'skipping node "virtual"' in result.stderr
    apps, batch = result.stdout.split("Pool ")[1:]
    assert re.search(rf"kubelet \(kubelet\) +attached +{KUBELET.client_id} +{KUBELET.object_id} +everywhere", apps)
    assert re.search(r"reports +attached .* -\n", apps)
    assert "MISSING" not in apps
    assert re.findall(r"MISSING +(\S+) +- +(\S+)", batch) == [
        (PAYMENTS.client_id, "everywhere"),
        (ARCHIVE.client_id, "batch"),
        ("-", "batch"),
    ]


def test_the_nodes_label_names_the_kubelet_before_the_tag_does(azure, files):
    labels = {"kubernetes.azure.com/kubelet-identity-client-id": REPORTS.client_id.upper()}
    [pool] = azure.json("identities", *files([node("apps0", f"azure://{SCALE_SET_ID}", labels)]))["scaleSets"]
    assert [identity["name"] for identity in pool["userAssigned"] if identity["kubelet"]] == ["reports"]


def test_a_deleted_identity_is_listed_apart_and_its_grant_is_missing(start_azure, files):
    azure = start_azure(identities=[{"name": "archive", "deleted": True}])
    arguments = files(NODES[:1], [policy("app", grant(resourceId=ARCHIVE.resource_id))])
    [pool] = azure.json("identities", *arguments)["scaleSets"]
    assert [[it["name"] for it in pool[key]] for key in ("userAssigned", "deleted", "missing")] == [
        [],
        ["archive"],
        ["archive"],
    ]


def test_a_partial_list_is_never_printed(start_azure, files):
    result = start_azure()("identities", *files(), "-o", "json")
    assert (result.returncode, result.stdout) == (2, "")
    assert BATCH in result.stderr


def test_from_policies_gives_each_pool_only_its_own_grants(azure, files):
    assert azure("attach", "--from-policies", *files()).returncode == 1
    assert azure("attach", "--from-policies", *files(), "--apply").returncode == 0
    assert azure("identities", *files()).returncode == 0
    apps, batch = azure.json("identities", *files())["scaleSets"]
    assert (apps["systemAssigned"], azure.attached()) == (None, {"kubelet", "payments", "reports"})
    assert batch["systemAssigned"]["policies"] == ["batch"]
    assert sorted(identity["name"] for identity in batch["userAssigned"]) == ["archive", "kubelet", "payments"]


def test_vmss_narrows_the_pools(azure, files):
    assert azure("attach", "--from-policies", *files(), "--vmss", SCALE_SET_ID, "--apply").returncode == 0
    assert azure.updates() == []


def test_a_pool_that_cannot_be_read_does_not_block_the_others(start_azure, files):
    azure = start_azure()
    result = azure("attach", "--from-policies", *files(NODES[::-1], [policy("app", ARCHIVE.grant())]), "--apply")
    assert result.returncode == 2
    assert f"cannot read {BATCH}" in result.stderr
    assert "archive" in azure.attached()


@pytest.mark.parametrize(
    ("nodes", "policies", "cause"),
    [
        (NODES[2:], POLICIES, "no known node is in"),
        (NODES, [policy("app", ARCHIVE.grant(), nodeSelecter={})], "nodeSelecter"),
        (NODES, [policy("app", grant(clientId=KUBELET.client_id, resourceId=ARCHIVE.resource_id))], "names disagree"),
    ],
    ids=["unknown-labels", "invalid-policy", "two-identities"],
)
def test_nothing_is_attached_on_a_guess(azure, files, nodes, policies, cause):
    result = azure("attach", "--from-policies", *files(nodes, policies), "--vmss", SCALE_SET_ID, "--apply")
    assert result.returncode == 2
    assert cause in result.stdout + result.stderr
    assert azure.updates() == []
