"""Bytes that are not a good request get an error or a closed connection, never a token."""

import random
import re

import pytest

from harness.expect import served
from harness.http import METADATA, encode_request, token_target
from harness.simulator import PAYMENTS, REPORTS

GOOD = encode_request("GET", token_target())
OPEN_HEAD = GOOD.removesuffix(b"\r\n")

MALFORMED = {
    "binary": bytes(range(256)) + b"\r\n\r\n",
    "a TLS hello": b"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03" + bytes(64),
    "HTTP/2": b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    "an unknown version": GOOD.replace(b"HTTP/1.1", b"HTTP/9.9"),
    "no version": GOOD.replace(b" HTTP/1.1", b""),
    "a space in the target": GOOD.replace(b"resource=", b"resource= "),
    "a NUL in the target": GOOD.replace(b"resource=", b"resource=\0"),
    "a header with no colon": OPEN_HEAD + b"nonsense\r\n\r\n",
    "a folded header": OPEN_HEAD + b"A: b\r\n c\r\n\r\n",
    "a negative length": OPEN_HEAD + b"Content-Length: -1\r\n\r\n",
    "two lengths": OPEN_HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "an oversized header": OPEN_HEAD + b"A: " + b"a" * 17000 + b"\r\n\r\n",
    "an oversized target": encode_request("GET", token_target("a" * 17000)),
    "a thousand headers": OPEN_HEAD + b"A: b\r\n" * 1000 + b"\r\n",
}


@pytest.fixture
def app(app_with):
    return app_with(PAYMENTS.grant(default=True), REPORTS.grant(), head_timeout="1h")


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_request_ends_its_connection_and_no_other(app, name):
    with app.connect() as bystander, app.connect() as connection:
        connection.write(MALFORMED[name])
        answer = connection.read_to_end()
        assert answer == b"" or re.match(rb"HTTP/1\.[01] (400|414|431|505) ", answer), answer[:200]
        assert served(bystander.token()) == PAYMENTS


def test_a_head_just_within_the_limit_is_served(app):
    assert served(app.get(token_target(), METADATA | {"Padding": "a" * 16000})) == PAYMENTS


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "OPTIONS", "TRACE"])
def test_only_get_asks_for_a_token(app, simulator, method):
    reply = app.request(method, token_target())
    assert reply.status in (400, 404, 405) and reply.reason, reply
    assert simulator.requests(route="token") == []


def test_the_broker_is_not_a_tunnel(app, simulator):
    assert app.request("CONNECT", simulator.addresses["imds"]).status in (400, 404, 405)


def test_a_request_in_single_bytes_is_served(app):
    with app.connect() as connection:
        for byte in GOOD:
            connection.write(bytes([byte]))
        assert served(connection.read()) == PAYMENTS


def test_http_1_0_is_served(app):
    assert served(app.send(f"GET {token_target()} HTTP/1.0\r\nMetadata: true\r\n\r\n".encode())) == PAYMENTS


def test_pipelined_requests_are_answered_in_order(app):
    last = encode_request("GET", token_target(client_id=REPORTS.client_id), METADATA | {"Connection": "close"})
    with app.connect() as connection:
        connection.write(GOOD + encode_request("GET", "/nothing") + last)
        answers = connection.read_to_end().decode()
    assert re.findall(r"HTTP/1.1 (\d+)", answers) == ["200", "404", "200"]
    assert re.findall(r'"client_id":"(.*?)"', answers) == [PAYMENTS.client_id, REPORTS.client_id]


def test_damaged_requests_for_a_denied_identity_never_get_it(app_with, simulator):
    app = app_with(PAYMENTS.grant())
    original = token_target(client_id=REPORTS.client_id)
    splices = ["%", "%00", "%2", "&", "=", "?", "/", "\\", "..", "+", ";", "#", "\u00e9", "%26", "%3D", ""]
    chance = random.Random(2590)
    for _ in range(500):
        at = chance.randrange(len(original))
        reply = app.get(original[:at] + chance.choice(splices) + original[at + chance.randrange(3) :])
        assert reply.status in (400, 403, 404, 429) or served(reply) == PAYMENTS, reply
    assert simulator.requests(identity="reports") == []
