"""The real clients, in processes that know only the test's Hub.

The libraries read their endpoint and their cache folder when they are imported. So one process is started with those
set, does the imports, and forks for each call.
"""

import importlib
import multiprocessing
import os
import shutil
import ssl
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

from tests import support
from tests.hub.server import WRITE_TOKEN


def _only_loopback(event, args):
    host = args[0] if event == "socket.getaddrinfo" else args[1][0] if event == "socket.connect" else "127.0.0.1"
    assert host == "127.0.0.1", f"A test tried to reach {host}"


def _only_for_cards(savefig):
    """The tests of the Hub look at no figure that is saved as a file."""
    return lambda figure, target, **options: None if isinstance(target, Path) else savefig(figure, target, **options)


def _prepare():
    sys.addaudithook(_only_loopback)
    importlib.import_module("tests.preloaded")
    sys.modules["datasets"].config.USE_PARQUET_EXPORT = False
    sys.modules["torch"].set_num_threads(1)
    figure = sys.modules["matplotlib.figure"].Figure
    figure.savefig = _only_for_cards(figure.savefig)
    # The test's Hub speaks no TLS, so a call need not read the system's certificates.
    ssl.SSLContext.load_verify_locations = ssl.SSLContext.set_default_verify_paths = lambda *args, **kwargs: None
    # The client's retries all happen, without their pauses.
    sys.modules["huggingface_hub.utils._http"].time = mock.Mock(wraps=time, sleep=lambda seconds: None)


def _call(function, args, folder, token, offline, has_curves):
    if not has_curves:
        sys.modules["hf_cot.hub.run_files"].curves_image = lambda run: None
    os.chdir(folder)
    os.environ["HF_TOKEN"] = token
    sys.modules["huggingface_hub.constants"].HF_HUB_OFFLINE = sys.modules["datasets"].config.HF_HUB_OFFLINE = offline
    return function(*args)


def _fork(*call):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(_call, *call).result()


class Client:
    def __init__(self, url, home):
        self.home, self.folder = home, home
        self.has_curves = True
        """Whether a run's card has its learning curves, which take most of the time of a push."""
        kept = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
        environment = {name: value for name, value in kept.items() if not name.startswith(("HF_", "HUGGING"))}
        environment |= {"HF_ENDPOINT": url, "HF_HOME": str(home), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        environment |= dict.fromkeys(("HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "OMP_NUM_THREADS"), "1")
        with mock.patch.dict(os.environ, environment, clear=True):
            self.parent = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self.parent.submit(_prepare).result()

    def call(self, function, *args, token=WRITE_TOKEN, offline=False):
        return self.parent.submit(_fork, function, args, self.folder, token, offline, self.has_curves).result()

    def run(self, *words, **options):
        """`hf-cot WORDS`, which must succeed."""
        outcome = self.call(support.cli, *words, **options)
        assert outcome.code == 0, outcome.err
        return outcome

    def refusal(self, *words, **options):
        return self.call(support.refusal, *words, **options)

    def empty_cache(self):
        for name in ("hub", "datasets"):
            shutil.rmtree(self.home / name, ignore_errors=True)
