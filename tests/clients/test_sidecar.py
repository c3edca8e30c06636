"""Real clients against a sidecar in their own pod, reached in each of its two ways."""

import pytest

from clients import catalog
from clients.sealed import UPSTREAM
from harness.process import binary
from harness.sidecar import Sidecar
from harness.simulator import PAYMENTS

SIDECAR_UID = 65532
OBEY_THE_VARIABLE = (catalog.PYTHON, catalog.JAVA, catalog.NODE, catalog.AZ)

each_client = pytest.mark.parametrize("program", catalog.ALL, ids=lambda program: program.name)


@pytest.fixture
def sidecar(node, cleanup, tmp_path):
    # The capability lets it reach a binary in root's home.
    become = ["setpriv", f"--reuid={SIDECAR_UID}", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    grant = ["--client-id", PAYMENTS.client_id, "--resource", "*"]
    prefix = [*node.pod.prefix, *become, "--pdeathsig=KILL"]
    return cleanup.enter_context(Sidecar(tmp_path, UPSTREAM, *grant, prefix=prefix, listen="127.0.0.1:2590"))


@each_client
def test_the_redirect_serves_every_client(node, sidecar, program):
    node.pod.run([binary(), "intercept", "sidecar", "--upstream", UPSTREAM, "--sidecar-uid", str(SIDECAR_UID)])

    answer = node.ask(program)

    assert answer.object_id == PAYMENTS.object_id, answer


@each_client
def test_the_variable_serves_the_clients_that_read_it(node, sidecar, program):
    how = "chain" if program.has_chain else "default"

    answer = node.ask(program, how, AZURE_POD_IDENTITY_AUTHORITY_HOST=f"http://{sidecar.address}")

    # The others reach the simulator, which has no default to give.
    assert answer.object_id == (PAYMENTS.object_id if program in OBEY_THE_VARIABLE else None), answer
