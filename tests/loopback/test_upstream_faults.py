"""When IMDS is slow, down or talking nonsense."""

import time

import pytest

from harness.expect import refused, served
from harness.http import STORAGE
from harness.manifests import grant, policy
from harness.scene import APP
from harness.simulator import ARCHIVE, PAYMENTS
from harness.wait import wait_for

PASSING_FAULTS = {
    "404": {"kind": "status", "status": 404},
    "410": {"kind": "status", "status": 410},
    "500 as text": {"kind": "status", "status": 500, "body": "The service is unreachable.\r\nIt timed out."},
    "503": {"kind": "status", "status": 503},
    "a hang-up": {"kind": "disconnect"},
    "garbage": {"kind": "garbage"},
    "an empty object": {"kind": "status", "status": 200, "body": "{}"},
    "a redirect": {"kind": "status", "status": 302, "body": ""},
    "no token": {"kind": "extraKeys", "keys": {"access_token": None}},
    "no expiry": {"kind": "extraKeys", "keys": {"expires_on": "soon", "expires_in": "-1", "access_token": "x"}},
    "an expired token": {"kind": "expiredToken"},
}


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retryable_and_passes(app_with, simulator, fault):
    simulator.fault(**PASSING_FAULTS[fault], route="token")
    app = app_with(PAYMENTS.grant())
    refused(app.token(), "upstream_unavailable")
    simulator.clear_faults()
    assert wait_for(lambda: served(app.token())) == PAYMENTS


@pytest.mark.parametrize(
    "entry", [PAYMENTS.grant(), grant("Kubelet"), grant("SystemAssigned")], ids=lambda e: e["type"]
)
@pytest.mark.parametrize(
    "fault",
    [{"kind": "wrongIdentity", "name": "reports"}, {"kind": "noClaims"}, {"kind": "opaqueToken"}],
    ids=lambda fault: fault["kind"],
)
def test_a_token_that_cannot_be_shown_to_be_the_granted_one_is_withheld(app_with, simulator, entry, fault):
    simulator.attach("system")
    simulator.fault(**fault)
    app = app_with(entry)
    reply = app.token()
    user_assigned_for_system = (entry["type"], fault["kind"]) == ("SystemAssigned", "wrongIdentity")
    refused(reply, "system_identity_not_enabled" if user_assigned_for_system else "identity_unresolved")
    assert not any(token in reply.text for token in simulator.tokens())


def test_a_wrong_token_is_not_kept_for_its_lifetime(app_with, simulator):
    simulator.fault("wrongIdentity", name="reports", count=1)
    app = app_with(PAYMENTS.grant())
    assert app.token().status == 403
    assert wait_for(lambda: served(app.token())) == PAYMENTS


def test_a_caller_with_any_still_gets_only_the_identity_that_it_named(app_with, simulator):
    simulator.fault("wrongIdentity", name="reports")
    refused(app_with(grant("Any")).token(client_id=PAYMENTS.client_id), "identity_unresolved")


def test_a_slow_imds_is_waited_for(app_with, simulator):
    simulator.fault("delay", ms=3000, route="token")
    assert served(app_with(PAYMENTS.grant()).token()) == PAYMENTS


def test_a_fetch_that_outlasts_its_caller_still_fills_the_cache(app_with, simulator):
    simulator.fault("hang", route="token")
    app = app_with(PAYMENTS.grant())
    refused(app.token(), "upstream_unavailable")
    simulator.clear_faults()
    assert served(app.token()) == PAYMENTS
    assert len(simulator.requests(route="token")) == 1


def test_cached_tokens_are_served_and_the_broker_stays_healthy_while_imds_is_down(serve, simulator, cleanup):
    broker = serve(policy("for-app", grant("Kubelet")))
    app = broker.client(APP)
    token = app.token().token
    cleanup.enter_context(simulator.go_down())
    refused(app.token(STORAGE), "upstream_unavailable")
    assert app.token().token == token
    assert [broker.operator.get(path).status for path in ("/healthz", "/readyz")] == [200, 200]


def test_a_token_is_served_through_an_outage_until_it_expires_and_never_after(app_with, start_simulator):
    brief = start_simulator({"tokenLifetime": "10s"})
    app = app_with(PAYMENTS.grant(), upstream=brief.url)
    app.token()
    brief.fault("status", status=410)
    expiry = int(app.token().json["expires_on"])
    while True:
        asked = time.time()
        reply = app.token()
        if reply.status != 200:
            break
        assert asked < expiry and int(reply.json["expires_in"]) > 0
        wait_for(lambda asked=asked: time.time() > asked + 0.2)
    refused(reply, "upstream_unavailable")
    assert time.time() >= expiry - 2


def test_a_refusal_is_remembered_so_that_a_retry_loop_does_not_reach_imds(app_with, simulator):
    with app_with(ARCHIVE.grant()).connect() as connection:
        for _ in range(100):
            refused(connection.token(), "identity_not_attached")
    assert len(simulator.requests(route="token")) < 20


def test_a_detached_identity_stops_being_served_at_its_next_refresh(app_with, start_simulator):
    brief = start_simulator({"tokenLifetime": "10s"})
    app = app_with(PAYMENTS.grant(), upstream=brief.url)
    assert served(app.token()) == PAYMENTS
    brief.detach("payments")
    wait_for(lambda: refused(app.token(), "identity_not_attached"))
