"""`migrate` on files: what it prints, what a broker makes of that, and files as people save them."""

import json
import re

import pytest
import yaml

from harness import aad_pod_identity as old
from harness.expect import refused, served
from harness.manifests import pod, to_yaml, write
from harness.process import run
from harness.scene import APP, NEIGHBOUR
from harness.simulator import PAYMENTS, REPORTS

LABELS = {"aadpodidbinding": "pay"}
API = pod("api", APP, namespace="shop", labels=LABELS)
OUTSIDER = pod("outsider", NEIGHBOUR, namespace="lab", labels=LABELS)
BOUND = [old.identity("shop", PAYMENTS), old.binding("shop", "pay", "payments", "pay")]
OBJECTS = [*BOUND, API]
TEXT = to_yaml(OBJECTS)


@pytest.fixture
def migrate(tmp_path):
    return lambda content, *flags: run("migrate", write(tmp_path / "old.yaml", content), *flags)


def attention(result):
    return re.findall(r"^attention\[(.+?)\]", result.stderr, re.MULTILINE)


def subjects(result):
    return [subject for policy in yaml.safe_load_all(result.stdout) for subject in policy["spec"]["subjects"]]


def test_a_binding_becomes_a_policy_that_serves_its_pod_and_no_other(migrate, start_broker):
    result = migrate(OBJECTS)
    assert (result.returncode, attention(result)) == (0, []), result.stderr
    assert re.search(r"^shop/api +shop/payments +shop/payments +same$", result.stderr, re.MULTILINE)

    broker = start_broker(result.stdout, [API, OUTSIDER])
    assert served(broker.client(APP).token()) == PAYMENTS
    assert served(broker.client(APP).token(msi_res_id=PAYMENTS.resource_id)) == PAYMENTS
    refused(broker.client(APP).token(client_id=REPORTS.client_id), "identity_denied")
    refused(broker.client(NEIGHBOUR).token(), "no_grant")


@pytest.mark.parametrize(
    ("flags", "namespaces", "findings"),
    [
        (["--old-mode=standard"], ["lab", "shop"], ["cross-namespace"]),
        (["--old-mode=standard", "--any-namespace"], ["*"], ["cross-namespace"]),
        (["--old-mode=managed"], ["shop"], []),
        ([], ["shop"], ["unknown-mode", "pods-change"]),
    ],
)
def test_a_pod_in_another_namespace_is_flagged_unless_it_had_nothing(migrate, flags, namespaces, findings):
    result = migrate([*OBJECTS, OUTSIDER], *flags)
    assert (result.returncode, attention(result)) == (int(bool(findings)), findings)
    assert subjects(result)[0]["namespaces"] == namespaces
    assert ("lab/outsider" in result.stderr) == bool(findings)


def test_an_arbitrary_default_is_flagged_and_never_guessed(migrate, start_broker):
    result = migrate([*OBJECTS, old.identity("shop", REPORTS), old.binding("shop", "more", "reports", "pay")])
    assert (result.returncode, attention(result)) == (1, ["arbitrary-default", "pods-change"])
    app = start_broker(result.stdout, [API]).client(APP)
    refused(app.token(), "no_default")
    assert served(app.token(client_id=REPORTS.client_id)) == REPORTS


def test_json_has_the_policies_the_comparison_and_the_findings(migrate):
    legacy = pod("legacy", NEIGHBOUR, namespace="shop", labels={"aadpodidbinding": "sp"})
    objects = [*OBJECTS, old.service_principal("shop", "sp"), old.binding("shop", "sp", "sp", "sp"), legacy]
    result = migrate(objects, "-o", "json")
    report = json.loads(result.stdout)
    assert (result.returncode, result.stderr) == (1, "")
    assert report["items"] == list(yaml.safe_load_all(migrate(OBJECTS).stdout))
    assert report["pods"][1] == {
        "pod": "shop/legacy",
        "before": {"identities": ["shop/sp"], "default": "shop/sp"},
        "after": {"identities": [], "default": None},
        "changed": True,
    }
    lost = next(finding for finding in report["findings"] if finding["code"] == "not-carried-over")
    assert lost["level"] == "attention" and "service principal" in lost["message"]


@pytest.mark.parametrize(("setting", "findings"), [("true", ["key-vault-volume"]), ("false", [])])
def test_a_key_vault_volume_that_depends_on_nmi_is_flagged(migrate, setting, findings):
    volume = {"kind": "SecretProviderClass", "spec": {"parameters": {"usePodIdentity": setting}}}
    assert attention(migrate([*OBJECTS, volume | {"metadata": {"namespace": "shop", "name": "vault"}}])) == findings


def as_list(objects):
    return {"apiVersion": "v1", "kind": "List", "items": objects, "metadata": {"resourceVersion": ""}}


def before_1_6(text):
    return re.sub(
        r"(?m)^  (clientID|resourceID|azureIdentity|selector):", lambda it: it[0][:3].upper() + it[0][3:], text
    )


SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "sp"}, "stringData": {"password": "hunter2"}}
STYLES = {
    "CRLF and a byte order mark": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "Helm's blank documents and comments": f"---\n# Source: empty.yaml\n---\n\n---\n{TEXT}---\n",
    "kubectl's YAML": to_yaml([as_list(OBJECTS)]),
    "kubectl's JSON": json.dumps(as_list(OBJECTS), indent=4),
    "a List among documents": to_yaml([as_list(BOUND), API]),
    "a client ID in capitals": TEXT.replace(PAYMENTS.client_id, PAYMENTS.client_id.upper()),
    "field names from before version 1.6": before_1_6(TEXT),
    "in another order, and twice": to_yaml(OBJECTS[::-1] * 2),
    "among other kinds": to_yaml([SECRET, *OBJECTS, old.resource("AzureAssignedIdentity", "default", "made")]),
}


@pytest.mark.parametrize("style", STYLES)
def test_a_file_means_the_same_however_it_was_saved(migrate, style):
    result = migrate(STYLES[style])
    assert (result.returncode, result.stdout) == (0, migrate(OBJECTS).stdout), result.stderr
    assert "1 pod compared" in result.stderr and "hunter2" not in result.stderr


def test_utf_16_from_powershells_redirection_is_read(migrate):
    assert migrate(TEXT.encode("utf-16")).stdout == migrate(OBJECTS).stdout


def test_files_and_standard_input_add_up(migrate, tmp_path):
    result = run("migrate", write(tmp_path / "bound.yaml", BOUND), "-", input=to_yaml([API]))
    assert (result.returncode, result.stdout) == (0, migrate(OBJECTS).stdout)


def test_a_missing_namespace_is_flagged_until_it_is_named(migrate):
    text = TEXT.replace("  namespace: shop\n", "")
    assumed = migrate(text)
    assert (attention(assumed), subjects(assumed)[0]["namespaces"]) == (["no-namespace"], ["default"])
    named = migrate(text, "--namespace=shop")
    assert (named.returncode, named.stdout) == (0, migrate(OBJECTS).stdout)


@pytest.mark.parametrize(("content", "finding"), [("", "nothing-found"), ([API], "nothing-found"), (BOUND, "no-pods")])
def test_input_that_leaves_nothing_to_compare_is_no_success(migrate, content, finding):
    result = migrate(content)
    assert (result.returncode, attention(result)) == (1, [finding])


def test_text_that_looks_like_another_type_stays_text(migrate, tmp_path):
    words = ["true", "no", "null", "007", "1e3", "0x1F", "1_000", "1.10", "2025-01-01"]
    bindings = [old.binding("123", f"b{number}", "payments", word) for number, word in enumerate(words)]
    result = migrate(json.dumps(as_list([old.identity("123", PAYMENTS), *bindings])))
    assert [subject["podSelector"]["matchLabels"]["aadpodidbinding"] for subject in subjects(result)] == words
    assert subjects(result)[0]["namespaces"] == ["123"]
    assert run("check", write(tmp_path / "new.yaml", result.stdout)).returncode == 0


def test_a_name_with_control_characters_stays_on_its_line_and_out_of_the_policies(migrate):
    name = "x\n---\nkind: \x1b[2J"
    result = migrate([*OBJECTS, old.binding("shop", name, "payments", "pay"), pod(name, None, labels=LABELS)])
    assert (result.returncode, result.stdout) == (1, migrate(OBJECTS).stdout)
    assert "\x1b" not in result.stderr and "\nkind:" not in result.stderr


MISTAKES = {
    "a template that was not rendered": (TEXT + "---\nkind: {{ .Values.kind }\n", r"old\.yaml:\d+:\d+: "),
    "a number for a selector": (TEXT.replace("selector: pay", "selector: 7"), "Binding shop/pay: spec.selector"),
    "a number for a namespace": (TEXT.replace("namespace: shop", "namespace: 7"), "namespace must be text"),
    "a word for a type": (TEXT.replace("  clientID", "  type: msi\n  clientID"), "shop/payments: spec.type"),
    "two spellings of a field": (TEXT.replace("  selector:", "  Selector: x\n  selector:"), "selector is given twice"),
    "two objects with one name": (to_yaml([*OBJECTS, old.binding("shop", "pay", "payments", "x")]), "appears twice"),
    "a misspelt kind": (TEXT.replace("AzureIdentityBinding", "AzureIdentityBindings"), "unknown kind"),
    "kubectl's table": ("NAME   AGE\npay    3d\n", "no kind"),
    "past the limit": ("#" * (32 << 20) + "\n", "limit of 32 MiB"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_bad_input_prints_no_policy_and_names_the_file_and_the_cause(migrate, mistake):
    content, cause = MISTAKES[mistake]
    result = migrate(content)
    assert (result.returncode, result.stdout) == (2, "")
    assert "old.yaml" in result.stderr and re.search(cause, result.stderr), result.stderr
