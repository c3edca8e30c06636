"""What the chart renders and the image holds. These need Helm and buildah, but no cluster."""

import json
import subprocess
import tarfile
import tomllib

import pytest
import yaml

from harness import image
from harness.process import ROOT, binary
from harness.release import CHART


def helm_template(**values):
    command = ["helm", "template", "imds-broker", CHART, "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    rendered = helm_template(**{"mode": "enforce", **values})
    assert rendered.returncode == 0, rendered.stderr
    return list(filter(None, yaml.safe_load_all(rendered.stdout)))


def named(objects, kind, name="imds-broker"):
    (found,) = [each for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]
    return found


def test_the_crd_and_the_manifests_are_current(tmp_path):
    subprocess.run([ROOT / "deploy/render", binary(), tmp_path], check=True)
    for folder in ("chart/crds", "manifests"):
        fresh, stored = (
            {file.name: file.read_text() for file in (top / folder).iterdir()} for top in (tmp_path, ROOT / "deploy")
        )
        assert stored == fresh, "run deploy/render"


def test_the_chart_lints_and_has_the_programs_version():
    subprocess.run(["helm", "lint", "--strict", CHART, "--set=mode=audit"], check=True)
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "mode"),
        ({"mode": "Enforce"}, "mode"),
        ({"mode": "audit", "enable": False}, "enable"),
        ({"mode": "audit", "enabled": "false"}, "enabled"),
        ({"mode": "audit", "port": 2591}, "metricsPort"),
        ({"mode": "audit", "maxSurge": 0}, "maxSurge"),
        ({"mode": "audit", "upstream": "169.254.169.254"}, "upstream"),
        ({"mode": "audit", "startupTaint": "starting=true:NoSchedule"}, "startupTaint"),
        ({"mode": "audit", "policies": {"aks-addons": {"subjects": []}}}, "aksAddons.enabled"),
    ],
)
def test_a_missing_or_mistaken_value_is_named(values, cause):
    refused = helm_template(**values)
    assert refused.returncode != 0
    assert cause in refused.stderr


@pytest.mark.parametrize("enabled", [True, False])
def test_no_container_has_more_than_net_admin(enabled):
    pods = [each["spec"]["template"]["spec"] for each in render(enabled=enabled) if "template" in each.get("spec", {})]
    containers = [container for pod in pods for container in pod["containers"] + pod.get("initContainers", [])]
    assert len(containers) >= 4
    for container in containers:
        security = container["securityContext"]
        assert security["capabilities"] in ({"drop": ["ALL"]}, {"drop": ["ALL"], "add": ["NET_ADMIN"]})
        assert security["readOnlyRootFilesystem"] and security["allowPrivilegeEscalation"] is False
        assert "privileged" not in security
        assert not {"ports", "lifecycle"} & set(container)
        assert set(container["resources"]) == {"requests", "limits"}
    for pod in pods:
        assert (pod["tolerations"], pod["priorityClassName"]) == ([{"operator": "Exists"}], "system-node-critical")


def test_the_broker_may_change_only_events_unless_it_has_a_taint_to_lift():
    def writable(**values):
        rules = named(render(**values), "ClusterRole")["rules"]
        return {name for rule in rules if set(rule["verbs"]) - {"list", "watch"} for name in rule["resources"]}

    assert writable() == {"events"}
    assert writable(startupTaint="imds-broker.io/starting") == {"events", "nodes"}


def test_values_reach_the_broker_as_they_were_written():
    digest = "sha256:" + "0" * 64
    env = {"IMDS_BROKER_MAX_HEAD_BYTES": 1_000_000, "NOTE": 'a: "b"\n#c'}
    daemon_set = named(render(env=env, reversePathCheck=False, image={"digest": digest}), "DaemonSet")
    (broker,) = daemon_set["spec"]["template"]["spec"]["containers"]
    given = {variable["name"]: variable.get("value") for variable in broker["env"]}
    expected = {name: str(value) for name, value in env.items()} | {"IMDS_BROKER_REVERSE_PATH_CHECK": "false"}
    assert expected.items() <= given.items()
    assert broker["image"] == f"localhost/imds-broker@{digest}"


def test_the_image_holds_the_binary_and_nothing_else(tmp_path):
    with tarfile.open(image.broker(tmp_path)) as archive:
        (manifest,) = json.load(archive.extractfile("manifest.json"))
        (layer,) = manifest["Layers"]
        with tarfile.open(fileobj=archive.extractfile(layer)) as files:
            assert files.getnames() == ["imds-broker"]
