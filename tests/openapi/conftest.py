"""The tour of all operations is taken once, and ends its hub. The other tests share a second."""

from collections.abc import Iterator

import pytest
import tour
from description import Exchange, Json
from hub import Hub, serving
from recorder import Recorder


@pytest.fixture(scope="session")
def hub(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Hub]:
    with serving(tmp_path_factory.mktemp("data")) as hub:
        yield hub


@pytest.fixture(scope="session")
def document(hub: Hub) -> Json:
    return Recorder(hub).document


@pytest.fixture(scope="session")
def exchanges(tmp_path_factory: pytest.TempPathFactory) -> list[Exchange]:
    with serving(tmp_path_factory.mktemp("data")) as hub:
        recorder = Recorder(hub)
        tour.take(recorder)
    return recorder.exchanges
