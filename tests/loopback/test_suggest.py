"""The audit log's schema, and the policies that `suggest` makes of audit mode's traffic."""

import json
import re
from datetime import datetime

import pytest
import yaml

from harness.commands import answer, could_not_answer, said
from harness.expect import refused, served
from harness.http import MANAGEMENT, STORAGE, VAULT
from harness.manifests import grant, pod, policy
from harness.process import ROOT, run
from harness.reasons import BY_REQUEST
from harness.scene import APP, NEIGHBOUR, PODS, neighbour_policy
from harness.simulator import ARCHIVE, KUBELET, PAYMENTS, REPORTS, SYSTEM
from harness.wait import wait_for

EXISTING = neighbour_policy(REPORTS.grant())
ATTESTED = BY_REQUEST["route_denied"]
SIBLING = "127.0.0.4"


def work(broker):
    """A mixed workload, and what came of it."""
    app = broker.client(APP)
    return [
        served(app.token(MANAGEMENT)),
        served(app.token(client_id=PAYMENTS.client_id)),
        served(app.token(STORAGE, msi_res_id=REPORTS.resource_id)),
        served(app.token(object_id=KUBELET.object_id)),
        app.get(*ATTESTED).status,
        served(broker.client(NEIGHBOUR).token(client_id=REPORTS.client_id)),
    ]


def accounts(policies):
    return [(*each["namespaces"], *each["serviceAccounts"]) for one in policies for each in one["spec"]["subjects"]]


@pytest.fixture
def audited(serve, simulator, admin_socket):
    """A broker in audit mode that has served the workload, and logged it."""
    simulator.attach("system")
    broker = serve(EXISTING, mode="audit", admin_socket=admin_socket)
    assert work(broker) == [SYSTEM, PAYMENTS, REPORTS, KUBELET, 200, REPORTS]
    wait_for(lambda: len(broker.audit()) == 6, "the audit log")
    return broker


def test_the_suggestion_keeps_the_workload_as_it_was_and_grants_no_more(audited, operate, start_broker):
    suggested = said(operate("suggest"))
    policies = f"{yaml.safe_dump(EXISTING)}---\n{suggested}"
    enforcing = start_broker(policies, [*PODS, pod("sibling", SIBLING)])
    assert work(enforcing) == work(audited)
    app = enforcing.client(APP)
    refused(app.token(STORAGE, client_id=PAYMENTS.client_id), "resource_denied")
    refused(app.token(VAULT), "resource_denied")
    refused(app.token(client_id=ARCHIVE.client_id), "identity_denied")
    refused(enforcing.client(SIBLING).token(MANAGEMENT), "no_grant")


def test_traffic_that_is_granted_already_is_left_out_unless_all_is_wanted(audited, operate):
    assert accounts(answer(operate("suggest", "-o", "json"))["items"]) == [("default", "api")]
    everything = answer(operate("suggest", "--all", "-o", "json"))["items"]
    assert accounts(everything) == [("default", "api"), ("next-door", "default")]


def test_once_the_suggestion_is_applied_there_is_nothing_more_to_suggest(audited, operate):
    audited.set_policies([EXISTING, *yaml.safe_load_all(said(operate("suggest")))])
    wait_for(lambda: work(audited) and answer(operate("suggest", "-o", "json"))["items"] == [], "no suggestion")


def test_a_later_suggestion_does_not_replace_an_earlier_one(audited):
    first, second = (
        answer(run("suggest", "-", "-o", "json", input=line))["items"][0] for line in audited.stdout.splitlines()[:2]
    )
    assert accounts([first]) == accounts([second])
    assert first["metadata"]["name"] != second["metadata"]["name"]


def test_a_pod_that_has_gone_is_remembered(audited, operate):
    before = said(operate("suggest"))
    audited.set_pods(PODS[1:])
    wait_for(lambda: audited.metrics().total("pods") == 1, "the pod to go")
    assert said(operate("suggest")) == before


def test_a_default_that_an_existing_policy_would_change_is_kept(serve, simulator, admin_socket, operate):
    simulator.attach("system")
    existing = policy("for-app", PAYMENTS.grant(default=True), priority=10)
    broker = serve(existing, mode="audit", admin_socket=admin_socket)
    assert served(broker.client(APP).token()) == SYSTEM
    assert broker.metrics().total("audit_refusals_total", reason="different_identity") == 1
    enforcing = serve(existing, *yaml.safe_load_all(said(operate("suggest"))))
    assert served(enforcing.client(APP).token()) == SYSTEM


def test_a_pod_cannot_ask_its_way_to_a_wildcard(audited, operate):
    assert served(audited.client(APP).token("*", client_id=PAYMENTS.client_id)) == PAYMENTS
    done = operate("suggest")
    assert "*" not in said(done, 1) and '"*"' in done.stderr


def test_a_broker_that_enforces_has_nothing_to_tell(serve, admin_socket, operate):
    serve(policy("for-app", grant("Kubelet")), admin_socket=admin_socket)
    done = operate("suggest", "-o", "json")
    assert answer(done, 1)["items"] == [] and "not in audit mode" in done.stderr


def test_saved_logs_give_the_same_as_the_broker_however_they_were_saved(audited, operate, tmp_path):
    live = said(operate("suggest"))
    log = audited.stdout
    lines = (audited.stderr + log).splitlines()
    saved = {
        "plain": [log],
        "in two files": ["\n".join(lines[:-3]), "\n".join(lines[-4:])],
        "by kubectl": ["".join(f"[pod/imds-broker-x/broker] 2027-01-01T00:00:00Z {line}\n" for line in lines)],
        "on Windows": ["\ufeff" + log.replace("\n", "\r\n\r\n")],
    }
    for how, texts in saved.items():
        paths = [tmp_path / f"{how} {number}.log" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode())
        assert said(run("suggest", *paths)) == live, how
    assert said(run("suggest", "-", input=log)) == live


def test_each_damaged_line_gets_one_line_and_the_rest_still_count(audited, operate, tmp_path):
    record = audited.audit()[0]
    damaged = [
        json.dumps(record)[:60].encode(),
        b"\xff\x00\xfe",
        json.dumps(record | {"schema": "imds-broker.io/audit/v9"}).encode(),
        json.dumps(record | {"decision": "two\nlines"}).encode(),
    ]
    path = tmp_path / "audit.log"
    path.write_bytes(b"\n".join([*damaged, audited.stdout.encode()]))
    done = run("suggest", path)
    assert said(done, 1) == said(operate("suggest"))
    *warnings, summary = done.stderr.splitlines()
    assert [warning.split(": ")[1] for warning in warnings] == [f"{path}:{number}" for number in (1, 2, 3, 4)]
    assert summary == "1 policy suggested"


def test_a_log_that_cannot_be_read_is_named(tmp_path):
    could_not_answer(run("suggest", tmp_path / "absent.log"), "absent.log")
    could_not_answer(run("suggest", tmp_path), str(tmp_path))


def test_the_audit_log_is_as_documented(audited):
    section = (ROOT / "docs/operations.md").read_text().split("## The audit log\n")[1].split("\n## ")[0]
    keys = re.findall(r"^\| `(\w+)` \|", section, re.MULTILINE)
    records = audited.audit()
    for record in records:
        assert list(record) == keys
        assert datetime.fromisoformat(record["time"]).tzname() == "UTC"

    example = json.loads(re.search(r"```json\n(.*?)```", section, re.DOTALL)[1])
    assert example | {"time": None, "node": None} == records[-1] | {"time": None}
    told = [(each["decision"], each["served"], each["needs"], (each["identity"] or {}).get("type")) for each in records]
    assert told[:-1] == [
        ("no_grant", True, None, "SystemAssigned"),
        ("identity_denied", True, None, "UserAssigned"),
        ("identity_denied", True, None, "UserAssigned"),
        ("identity_denied", True, None, "Kubelet"),
        ("route_denied", True, "Attested", None),
    ]
