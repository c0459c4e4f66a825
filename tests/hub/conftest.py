import pytest

from tests.hub.client import Client
from tests.hub.server import Hub
from tests.support import TINY_MODEL, train_words


@pytest.fixture(scope="session")
def server():
    with Hub() as hub:
        yield hub
        hub.shutdown()


@pytest.fixture(scope="session")
def shared_client(server, tmp_path_factory):
    client = Client(server.url, tmp_path_factory.mktemp("hf_home"))
    yield client
    client.parent.shutdown()


@pytest.fixture
def hub(server):
    yield server
    server.fault, server.mirror = None, False


@pytest.fixture
def client(shared_client, hub, tmp_path):
    """With an empty cache, and the test's folder as its working folder."""
    shared_client.folder = tmp_path
    shared_client.empty_cache()
    yield shared_client
    shared_client.has_curves = True


@pytest.fixture(scope="session")
def published(shared_client, graph_folder, tmp_path_factory):
    """A run that was trained on ada/graph:small and pushed to ada/run, with all its checkpoints kept."""
    folder = tmp_path_factory.mktemp("published") / "run"
    shared_client.run("push", graph_folder, "ada/graph:small", "--public")
    flags = f"{TINY_MODEL} --max_steps 4 --save_steps 2 --eval_steps 2 --save_total_limit 0 --curve_samples 5"
    shared_client.run(*train_words(folder, flags, "--dataset_name", "ada/graph", "--dataset_config", "small"))
    shared_client.run("push", folder, "ada/run")
    return folder
