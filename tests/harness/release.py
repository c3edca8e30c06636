"""The chart, installed on the test cluster by the real Helm."""

import json
from typing import Any

from harness.cluster import PATIENCE, Cluster, is_true
from harness.metrics import Metrics
from harness.process import ROOT, json_lines
from harness.seal import NODE_ADDRESS
from harness.wait import wait_for
from harness.workloads import Pod

CHART = ROOT / "deploy/chart"
NAMESPACE = "kube-system"
DAEMON_SET = f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/imds-broker"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


class Release:
    """`values` is what is installed now, or None."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.values: dict[str, Any] | None = None

    def helm(self, *arguments: str, **options: Any) -> str:
        return self._cluster.run(["helm", "--namespace", NAMESPACE, *arguments], **options).stdout

    def install(self, *, wait: bool = True, **values: Any) -> None:
        """Installs or upgrades to exactly these values, in enforce mode unless they say otherwise."""
        values = {"mode": "enforce", **values}
        if values != self.values:
            self.values = values
            # A test may have edited the release's objects, and so own some of their fields.
            flags = ["--install", "--force-conflicts", "--values=-"]
            self.helm("upgrade", "imds-broker", str(CHART), *flags, stdin=json.dumps(values))
        if wait:
            self.await_rollout()

    def rollback(self) -> None:
        self.helm("rollback", "imds-broker")
        self.values = json.loads(self.helm("get", "values", "imds-broker", "--output=json"))
        self.await_rollout()

    def uninstall(self, *flags: str) -> None:
        """Uninstalls, if need be, and waits until the last of the chart's pods is gone."""
        if self.values is not None:
            self.values = None
            self.helm("uninstall", "imds-broker", *flags)
        chart_pods = f"{PODS}?labelSelector=app.kubernetes.io/name"
        wait_for(lambda: not self._cluster.api("GET", chart_pods)["items"], "no pods", timeout=PATIENCE, interval=0.2)

    def await_rollout(self) -> None:
        """Waits until the node has one pod of the DaemonSet, which is current and ready."""

        def rolled_out() -> bool:
            daemon_set = self._cluster.api("GET", DAEMON_SET)
            status = daemon_set["status"]
            pods = self._pods()
            assert len(pods) == 1 and is_true(pods[0], "Ready"), [pod["status"] for pod in pods]
            assert status.get("observedGeneration") == daemon_set["metadata"]["generation"], status
            return status.get("updatedNumberScheduled") == 1 and "deletionTimestamp" not in pods[0]["metadata"]

        wait_for(rolled_out, "the DaemonSet to roll out", timeout=PATIENCE, interval=0.2)

    def kill_broker(self) -> None:
        """Sends SIGKILL to the broker, and waits until the kubelet has a new one ready."""

        def status() -> Any:
            return self.pod.get()["status"]["containerStatuses"][0]

        old = status()["containerID"]
        self._cluster.run(["ctr", "--namespace=k8s.io", "tasks", "kill", "--signal=KILL", old.split("//")[1]])
        wait_for(lambda: (now := status())["containerID"] != old and now["ready"], "a restart", timeout=PATIENCE)

    def _pods(self) -> Any:
        return self._cluster.api("GET", f"{PODS}?labelSelector=app.kubernetes.io/name=imds-broker")["items"]

    def pods(self) -> list[Pod]:
        return [Pod(self._cluster, pod) for pod in self._pods()]

    @property
    def pod(self) -> Pod:
        """The broker's pod, while there is just one."""
        pods = self.pods()
        assert len(pods) == 1, pods
        return pods[0]

    def logged(self, text: str = "") -> list[dict[str, Any]]:
        """The broker's log and audit records that contain `text`, with their fields at the top level."""
        records = json_lines(self.pod.logs())
        return [record | record.get("fields", {}) for record in records if text in json.dumps(record)]

    def metrics(self) -> Metrics:
        port = (self.values or {}).get("metricsPort", 2591)
        return Metrics(self._cluster.node.client(f"{NODE_ADDRESS}:{port}").get("/metrics").text)
