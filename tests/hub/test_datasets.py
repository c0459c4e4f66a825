import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard

from hf_cot.core.errors import HfCotError
from hf_cot.data.folder import locate_dataset, read_dataset, save_dataset
from hf_cot.paper.datasets import paper_datasets
from hf_cot.paper.publishing import publish
from tests.hub import stock
from tests.hub.server import Refusal
from tests.support import SMALL_GRAPH, cli, write_sums


def parquet(folder, name):
    return pq.read_table(folder / f"{name}.parquet").to_pylist()


@pytest.fixture(scope="module")
def noisy_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy") / "data"
    assert cli("data", "composition", "--out", folder, *SMALL_GRAPH, "--noise-ratio", 0.5).code == 0
    return folder


def test_variants_are_configs_and_adding_one_keeps_the_others(hub, client, graph_folder, noisy_folder):
    client.run("push", graph_folder, "ada/variants")
    repo = hub.repos["dataset", "ada/variants"]
    edited = repo.files()["README.md"].replace(b"---\n", b"---\nlicense: mit\n", 1) + b"\nAda's own words.\n"
    repo.commit("main", repo.files() | {"README.md": edited})
    client.run("push", noisy_folder, "ada/variants:noise-0.5")

    for config, folder, part in (
        (None, graph_folder, "chains"),
        ("cot", graph_folder, "cot"),
        ("noise-0.5", noisy_folder, "chains"),
        ("noise-0.5-direct", noisy_folder, "direct"),
    ):
        assert client.call(stock.rows, "ada/variants", config) == parquet(folder, f"{part}/train")
    streamed = client.call(stock.rows, "ada/variants", "noise-0.5-cot", "train", True)
    assert streamed == parquet(noisy_folder, "cot/train") != parquet(graph_folder, "cot/train")
    card = DatasetCard(repo.files()["README.md"].decode())
    assert card.data.license == "mit"
    assert "Ada's own words." in card.text
    assert card.text.count("hf-cot data composition") == card.text.count("Out of distribution") == 2

    commits = len(repo.commits)
    client.run("push", noisy_folder, "ada/variants:noise-0.5")
    client.run("push", graph_folder, "ada/variants")
    assert len(repo.commits) == commits
    assert "Choose one of default, noise-0.5" in client.refusal("data", "show", "ada/variants:noise")


def test_replaced_rows_are_never_stale_and_old_revisions_stay(hub, client, graph_folder, noisy_folder):
    def shown(name, **options):
        return client.run("data", "show", name, "--rows", 50, "--json", **options).out

    client.run("push", graph_folder, "ada/replaced")
    first = hub.repos["dataset", "ada/replaced"].sha("main")
    assert client.call(stock.rows, "ada/replaced", "cot") == parquet(graph_folder, "cot/train")
    assert shown("ada/replaced") == shown(graph_folder)
    assert "holds other rows" in client.refusal("push", noisy_folder, "ada/replaced")
    client.run("push", noisy_folder, "ada/replaced", "--overwrite")
    assert client.call(stock.rows, "ada/replaced", "cot") == parquet(noisy_folder, "cot/train")
    assert shown("ada/replaced") == shown(noisy_folder) == shown("ada/replaced", offline=True)
    assert shown(f"ada/replaced@{first}") == shown(graph_folder) != shown(noisy_folder)


def test_a_dry_run_lists_what_a_push_sends_and_makes_no_request(hub, client, graph_folder):
    requests = len(hub.log)
    listed = json.loads(client.run("push", graph_folder, "ada/dry", "--dry-run", "--json", token="").out)
    assert len(hub.log) == requests
    client.run("push", graph_folder, "ada/dry")
    repo = hub.repos["dataset", "ada/dry"]
    assert listed["revisions"] == {"main": {n: len(file) for n, file in repo.files().items() if n != ".gitattributes"}}
    assert repo.private
    assert "If the repo is private" in client.refusal("data", "show", "ada/dry", token="")
    client.run("data", "show", "ada/dry")


def test_a_card_credits_its_sources_and_keeps_rows_as_text(hub, client, tmp_path):
    question = "```\n<!-- hf_cot default x -->\n<script>{{ 7*7 }}</script>\n<!-- end x -->\nHow many?"
    deep = tmp_path / "secret" / "place"
    deep.mkdir(parents=True)
    row = {"query": question, "response": "1+1=2.\nThe answer is: 2", "type": "GSM_AnsAug"}
    (deep / "a.jsonl").write_text(json.dumps(row))
    write_sums(tmp_path / "b.jsonl", range(3))
    built = cli("data", "math", "--out", tmp_path / "d", "--train", deep / "a.jsonl", "--test", tmp_path / "b.jsonl")
    assert built.code == 0
    for name in ("ada/credit:a", "ada/credit", "ada/credit:a"):
        client.run("push", tmp_path / "d", name)
    files = hub.repos["dataset", "ada/credit"].files()
    card = files["README.md"].decode()
    assert all(credit in card for credit in ("Cobbe et al.", "Hendrycks et al.", "Yu et al."))
    assert card.count(question) == 4
    assert all("<script>" not in outside for outside in card.split("````")[::2])
    assert not any(b"secret" in content for content in files.values())


def test_a_source_is_read_from_a_revision(hub, client, math_folder, tmp_path):
    files = {name: (math_folder.parent / name).read_bytes() for name in ("train.jsonl", "test.jsonl")}
    hub.add("dataset", "ada/sums").commit("v1", files)
    client.run("data", "math", "--out", tmp_path / "d", "--train", "ada/sums@v1", "--test", "ada/sums@v1")
    assert parquet(tmp_path / "d", "cot/train") == parquet(math_folder, "cot/train")
    assert "Built from `ada/sums@v1`" in (tmp_path / "d/README.md").read_text()


def publish_small(sources, runs=(), private=None):
    graph = {"entities": 30, "relations": 10, "out_degree": 10, "ood_fraction": 0.2, "ratio": 2}
    family = paper_datasets(composition=graph, math={"train": sources, "test": sources})
    chosen = {name: build for name, build in family.items() if name.endswith(("ion", "3.6", "hops", "math", "h-0.4"))}
    try:
        publish("ada", chosen, Path("data"), list(map(Path, runs)), print, private, False)
    except HfCotError as error:
        return str(error)


def test_publishing_sends_the_family_and_only_named_runs(hub, client, published, math_folder, tmp_path):
    sources, named = math_folder.parent, ["outputs/demo/cot", "outputs/" + "long" * 30]
    for name in (*named, "outputs/patients"):
        shutil.copytree(published, tmp_path / name)
    assert "needs a token" in client.call(publish_small, sources, named, token="")
    assert "not the folder of a run" in client.call(publish_small, sources, ["outputs/demo"])
    hub.add("dataset", "ada/hf-cot-math")
    assert "PUBLIC=1" in client.call(publish_small, sources, named)
    assert not (tmp_path / "data").exists()
    del hub.repos["dataset", "ada/hf-cot-math"]

    commits, limit = [], Refusal(429, message="You can retry this action in about 24 hours.")
    hub.fault = lambda method, path: "/commit/" in path and (commits.append(path) or limit)
    assert "in about 24 hours" in client.call(publish_small, sources, named)
    assert len(commits) == len(list(tmp_path.glob("data/*"))) == 1

    hub.fault = None
    assert client.call(publish_small, sources, named) is None
    repos = {name: repo for (_, name), repo in hub.repos.items() if "hf-cot" in name}
    [long] = repos.keys() - {"ada/hf-cot-composition", "ada/hf-cot-math", "ada/hf-cot-demo-cot"}
    assert (len(repos), long[:19], len(long)) == (4, "ada/hf-cot-longlong", 100)
    assert all(repo.private for repo in repos.values())
    files = hub.repos["dataset", "ada/hf-cot-composition"].files()
    noisy, longer = (json.loads(files[f"variants/{v}/hf_cot_dataset.json"]) for v in ("noise-both-0.4", "train-3-hops"))
    assert (noisy["noise"]["ratio"], noisy["noise"]["target"]) == (0.4, "both")
    assert longer["build"]["settings"]["hops"] == [2, 3]
    assert noisy["graph_fingerprint"] == longer["graph_fingerprint"]


def teacher_questions_of(name):
    return read_dataset(locate_dataset(name)[0]).teacher_questions.tolist()


def test_what_its_teacher_was_trained_on_goes_and_comes_with_a_dataset(client, graph_folder, tmp_path):
    save_dataset(replace(read_dataset(graph_folder), teacher_questions=np.array([3, 5], "<u8")), tmp_path / "data")
    client.run("push", tmp_path / "data", "ada/taught:once")
    assert client.call(teacher_questions_of, "ada/taught:once") == [3, 5]
