"""One real hub for the tests, with a worker agent for each."""

import itertools
from collections.abc import Iterator

import pytest
import runbus
from support import Client

AGENTS = [f"agent-{number}" for number in range(100)]
_numbers = itertools.count()


@pytest.fixture(scope="session")
def hub(tmp_path_factory: pytest.TempPathFactory) -> Iterator[runbus.Hub]:
    agents = {name: {"kind": "worker", "reconnect_grace": "2m"} for name in AGENTS}
    data_dir = tmp_path_factory.mktemp("data")
    with runbus.Hub(listen="127.0.0.1:0", data_dir=data_dir, agents=agents) as hub:
        yield hub


@pytest.fixture
def client(hub: runbus.Hub) -> Iterator[Client]:
    with Client(hub.url, hub.token, AGENTS[next(_numbers)]) as client:
        yield client
