import pytest

from clients.sealed import sealed_node


@pytest.fixture
def node(tmp_path):
    with sealed_node(tmp_path) as node:
        yield node
