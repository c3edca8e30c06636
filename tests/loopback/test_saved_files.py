"""Policy and pod files as editors, shells and kubectl really write them."""

import json

import pytest

from harness.expect import served
from harness.manifests import policy, to_yaml, write
from harness.process import run
from harness.scene import APP, NEIGHBOUR, PODS, neighbour_policy
from harness.simulator import PAYMENTS, REPORTS

POLICIES = [policy("for-app", PAYMENTS.grant()), neighbour_policy(REPORTS.grant())]


def from_kubectl(objects):
    """As `kubectl get` prints them: a List, with what the API server adds."""
    added = {
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": '{"kind": "x"}\n'},
        "creationTimestamp": "2025-01-01T00:00:00Z",
        "generation": 1,
        "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {".": {}}}}],
        "resourceVersion": "4711",
        "uid": "3f2b8c1e-0000-4000-8000-000000000000",
    }
    items = [each | {"metadata": added | each["metadata"]} for each in objects]
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


STYLES = {
    "CRLF": lambda objects: to_yaml(objects).replace("\n", "\r\n"),
    "a byte order mark": lambda objects: "\ufeff" + to_yaml(objects),
    "no final newline": lambda objects: to_yaml(objects).rstrip(),
    "blank documents": lambda objects: "---\n# Source: empty.yaml\n---\n\n---\n" + to_yaml(objects) + "---\n...\n",
    "comments": lambda objects: "# caf\u00e9\n" + to_yaml(objects).replace("kind:", "# note\nkind:"),
    "kubectl's YAML": lambda objects: to_yaml([from_kubectl(objects)]),
    "kubectl's JSON": lambda objects: json.dumps(from_kubectl(objects), indent=4),
    "JSON with tabs, CRLF and a mark": lambda objects: (
        "\ufeff" + json.dumps(from_kubectl(objects), indent="\t").replace("\n", "\r\n")
    ),
}


@pytest.mark.parametrize("style", STYLES)
def test_a_file_means_the_same_however_it_was_saved(start_broker, style):
    broker = start_broker(STYLES[style](POLICIES), STYLES[style](PODS))
    assert served(broker.client(APP).token()) == PAYMENTS
    assert served(broker.client(NEIGHBOUR).token()) == REPORTS
    assert run("check", broker.policy_file).returncode == 0


def test_utf_16_from_powershells_redirection_is_read_or_named(tmp_path):
    result = run("check", write(tmp_path / "policies.yaml", to_yaml(POLICIES).encode("utf-16")))
    assert result.returncode == 0 or "UTF-16" in result.stdout + result.stderr


def test_anchors_are_followed(start_broker):
    policies = f"""
apiVersion: imds-broker.io/v1alpha1
kind: IdentityPolicy
metadata: {{name: anchored}}
spec:
  subjects: [{{namespaces: [default], serviceAccounts: &all ["*"]}}]
  identities: [{{type: UserAssigned, clientId: {PAYMENTS.client_id}, resources: *all}}]
"""
    assert served(start_broker(policies, PODS).client(APP).token()) == PAYMENTS


def test_a_pod_written_by_hand_needs_only_a_name_and_an_address(start_broker):
    pods = f"apiVersion: v1\nkind: Pod\nmetadata: {{name: app}}\nstatus: {{podIP: {APP}}}\n"
    assert served(start_broker(POLICIES, pods).client(APP).token()) == PAYMENTS


def test_a_star_without_quotes_is_a_mistake_with_a_place(tmp_path):
    path = write(tmp_path / "policies.yaml", to_yaml(POLICIES).replace("'*'", "*"))
    result = run("check", path)
    assert result.returncode == 1
    assert f"{path}:" in result.stdout + result.stderr
