import threading

import pytest

from hf_cot.generation import connection
from tests.generation.servers import Server


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts a scripted server for a model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "RETRY", connection.RETRY.new(backoff_factor=0))
    servers = []

    def start(model, kind=Server):
        servers.append(kind(model))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
