"""What the flags of `imds-broker sidecar` grant, and how it refuses a bad set of them."""

import pytest

from harness.expect import refused, served
from harness.http import STORAGE, VAULT
from harness.manifests import policy, subject, write
from harness.process import run
from harness.sidecar import Sidecar
from harness.simulator import KUBELET, PAYMENTS, REPORTS, SYSTEM
from harness.wait import wait_for

ONE = ("--client-id", PAYMENTS.client_id)
TWO = (*ONE, "--client-id", REPORTS.client_id)
ANYTHING = ("--resource", "*")
AS_API = ("--namespace", "shop", "--service-account", "api")


@pytest.fixture
def sidecar(cleanup, tmp_path, simulator):
    return lambda *flags, **options: cleanup.enter_context(Sidecar(tmp_path, simulator.url, *flags, **options))


@pytest.mark.parametrize(
    ("flags", "identity"),
    [
        (ONE, PAYMENTS),
        (("--client-id", PAYMENTS.client_id.upper()), PAYMENTS),
        (("--object-id", REPORTS.object_id), REPORTS),
        (("--resource-id", REPORTS.resource_id), REPORTS),
        (("--kubelet",), KUBELET),
        (("--system-assigned",), SYSTEM),
    ],
)
def test_the_only_identity_is_the_default(sidecar, simulator, flags, identity):
    simulator.attach("system")

    assert served(sidecar(*flags, *ANYTHING).client.token()) == identity


@pytest.mark.parametrize(
    ("default", "identity"), [(REPORTS.client_id, REPORTS), ("kubelet", KUBELET), ("system-assigned", SYSTEM)]
)
def test_default_picks_among_several_identities(sidecar, simulator, default, identity):
    simulator.attach("system")
    app = sidecar(*TWO, "--kubelet", "--system-assigned", "--default", default, *ANYTHING).client

    assert served(app.token()) == identity
    assert served(app.token(object_id=PAYMENTS.object_id)) == PAYMENTS


def test_other_identities_resources_and_sensitive_routes_are_refused(sidecar):
    app = sidecar(*ONE, "--resource", VAULT).client

    assert refused(app.token(client_id=KUBELET.client_id), "identity_denied")
    assert refused(app.token(STORAGE), "resource_denied")
    assert refused(app.get("/metadata/attested/document?api-version=2021-02-01"), "route_denied")


def test_resources_add_up(sidecar):
    app = sidecar(*ONE, "--resource", VAULT, "--resource", STORAGE).client

    assert [served(app.token(resource)) for resource in (VAULT, STORAGE)] == [PAYMENTS, PAYMENTS]


def test_a_policy_file_grants_what_it_would_grant_that_pod_and_is_reloaded(sidecar, tmp_path):
    others = policy("others", REPORTS.grant(), subjects=[subject("shop", "worker")])
    file = write(tmp_path / "policy.yaml", [policy("api", PAYMENTS.grant(), subjects=[subject("shop", "api")]), others])
    app = sidecar("--policy", file, *AS_API).client
    assert served(app.token()) == PAYMENTS
    assert refused(app.token(client_id=REPORTS.client_id), "identity_denied")

    write(file, [policy("api", REPORTS.grant(), subjects=[subject("shop", "api")])])

    wait_for(lambda: served(app.token()) == REPORTS, "the new policy")


def test_probe_passes_until_sigterm_ends_it_cleanly(sidecar, tmp_path):
    env = {"IMDS_BROKER_ADMIN_SOCKET": tmp_path / "admin.sock"}
    running = sidecar(*ONE, *ANYTHING, env=env)
    wait_for(lambda: run("probe", env=env).returncode == 0, "the probe to pass")

    assert running.stop() == 0
    assert run("probe", env=env).returncode != 0


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ((), "--client-id"),
        (ANYTHING, "--client-id"),
        (ONE, "--resource"),
        ((*ONE, "--resource", ""), "--resource"),
        (("--client-id", "payments", *ANYTHING), "--client-id"),
        (("--resource-id", PAYMENTS.client_id, *ANYTHING), "--resource-id"),
        ((*TWO, *ANYTHING, "--default", KUBELET.client_id), "--default"),
        ((*ONE, *ANYTHING, "--default", "kubelet"), "--default"),
        (("--policy", "policy.yaml"), "--namespace"),
        (("--policy", "policy.yaml", "--namespace", "shop"), "--service-account"),
        (("--policy", "policy.yaml", *AS_API, *ONE), "--client-id"),
        (("--policy", "policy.yaml", *AS_API, *ANYTHING), "--resource"),
        (("--policy", "policy.yaml", *AS_API, "--default", "kubelet"), "--default"),
        (("--policy", "missing.yaml", *AS_API), "missing.yaml"),
        (("--policy", "policy.yaml", "--namespace", "other", "--service-account", "api"), "no policy"),
    ],
)
def test_missing_or_conflicting_flags_stop_it_at_start(simulator, tmp_path, flags, mention):
    write(tmp_path / "policy.yaml", [policy("api", PAYMENTS.grant(), subjects=[subject("shop")])])

    done = run("sidecar", "--upstream", simulator.url, "--listen", "127.0.0.1:0", *flags, cwd=tmp_path)

    assert done.returncode == 2
    assert mention in done.stderr.partition("Usage:")[0]
    assert simulator.requests() == []


def test_there_is_no_default_upstream():
    done = run("sidecar")

    assert done.returncode == 2
    assert "--upstream" in done.stderr.partition("Usage:")[0]


def test_it_listens_only_on_loopback(simulator):
    done = run("sidecar", "--upstream", simulator.url, "--listen", "0.0.0.0:0", *ONE, *ANYTHING)

    assert done.returncode == 2
    assert "--listen 0.0.0.0:0 is not a loopback address" in done.stderr
