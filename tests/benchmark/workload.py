"""A node's worth of pods and policies: ten pods and twenty policies to a namespace."""

from harness.http import STORAGE, VAULT
from harness.manifests import grant, namespace, pod, policy, subject
from harness.simulator import PAYMENTS, REPORTS

PODS = 250


def team(number):
    return f"team-{number // 10}"


def namespaces(count=PODS):
    return [namespace(team(number), {"team": team(number)}) for number in range(0, count, 10)]


def address(number):
    """The first pod has 127.0.0.1, because wrk cannot choose its source address."""
    return f"127.0.{number // 250}.{number % 250 + 1}"


def app(number, **options):
    name = f"app-{number}"
    labels = {"app": name, "app.kubernetes.io/part-of": team(number), "pod-template-hash": "7d9c6b5f48"}
    return pod(name, address(number), namespace=team(number), service_account=name, labels=labels, **options)


def pods(count=PODS):
    return [app(number) for number in range(count)]


def policies(count=PODS):
    """Two for each pod: one by name, and one by selectors, which no index by namespace can narrow."""
    made = []
    for number in range(count):
        name = f"app-{number}"
        by_name = subject(team(number), name)
        by_labels = subject(
            None, namespaceSelector={"matchLabels": {"team": team(number)}}, podSelector={"matchLabels": {"app": name}}
        )
        # The first pod may ask for anything, so that it can flood with misses.
        resources = [VAULT] if number else ["*"]
        made.append(policy(name, PAYMENTS.grant(default=True, resources=resources), subjects=[by_name]))
        reports = grant(resourceId=REPORTS.resource_id, resources=[STORAGE])
        made.append(policy(f"{name}-reports", reports, subjects=[by_labels]))
    return made
