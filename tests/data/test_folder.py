import json
import shlex
import shutil

import pytest
from datasets import load_dataset

from hf_cot import format_cot, format_direct
from hf_cot.data.folder import read_dataset
from tests.support import SMALL_GRAPH, cli, read, refusal, snapshot


def build(folder, *flags):
    return cli("data", "composition", "--out", folder, *SMALL_GRAPH, *flags)


def test_stock_load_dataset_gives_chains_and_both_formats(graph_folder, tmp_path):
    chains = load_dataset(str(graph_folder), cache_dir=str(tmp_path))
    assert list(chains) == ["train", "train_sample", "atomic_id", "atomic_ood", "test_id", "test_ood", "test_mixed"]
    for config, formatter in (("cot", format_cot), ("direct", format_direct)):
        texts = load_dataset(str(graph_folder), config, cache_dir=str(tmp_path))
        for split, rows in chains.items():
            assert list(texts[split]) == [formatter(row) for row in rows]


def test_a_rebuilt_folder_gives_no_stale_rows(tmp_path):
    for seed in (0, 1):
        build(tmp_path / "data", "--seed", seed, "--overwrite")
        loaded = load_dataset(str(tmp_path / "data"), split="train", cache_dir=str(tmp_path / "cache"))
        assert list(loaded) == read_dataset(tmp_path / "data").splits["train"].to_pylist()


def test_the_command_on_the_card_rebuilds_the_dataset(tmp_path):
    build(tmp_path / "a", "--hops", 2, "--hops", 3, "--noise-ratio", 0.25, "--noise-target", "both", "--seed", 4)
    command = next(line for line in (tmp_path / "a/README.md").read_text().splitlines() if line.startswith("hf-cot"))
    assert cli(*shlex.split(command.replace("DIR", str(tmp_path / "b")))[1:]).code == 0
    assert read_dataset(tmp_path / "b").splits == read_dataset(tmp_path / "a").splits


def test_other_work_is_never_overwritten_unasked(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    assert "other work" in build(tmp_path, "--overwrite").err
    build(tmp_path / "data")
    (tmp_path / "data/notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    for flags in (["--seed", 1], ["--noise-ratio", 0.5]):
        assert "--overwrite" in build(tmp_path / "data", *flags).err
    assert build(tmp_path / "data").code == 0
    assert snapshot(tmp_path) == before
    assert build(tmp_path / "data", "--seed", 1, "--overwrite").code == 0
    assert (tmp_path / "data/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--out-degree 7", "above --relations 6"),
        ("--ratio 50", "Lower --ratio to"),
        ("--ood-fraction 0", "OOD split"),
        ("--ood-fraction 0.001", "holds out nothing"),
        ("--ood-fraction 0.007", "test_ood would be empty"),
        ("--hops 1", "--hops takes 2"),
        ("--entities 100000000", "past the limit"),
        ("--noise-ratio 1.5", "at most 1"),
    ],
)
def test_impossible_settings_are_refused_and_write_nothing(tmp_path, flags, cause):
    pairs = zip(SMALL_GRAPH[::2], SMALL_GRAPH[1::2], strict=True)
    graph = [word for pair in pairs if pair[0] not in flags.split() for word in pair]
    assert cause in refusal("data", "composition", "--out", tmp_path / "data", *graph, *flags.split())
    assert not (tmp_path / "data").exists()


def test_damage_and_later_formats_are_named(graph_folder, tmp_path):
    folder = shutil.copytree(graph_folder, tmp_path / "data")
    shutil.copy(folder / "chains/test_id.parquet", folder / "chains/test_ood.parquet")
    assert "are not those" in refusal("data", "show", folder)
    (folder / "chains/train.parquet").write_bytes(b"PAR1")
    assert "damaged" in refusal("data", "show", folder)
    manifest = folder / "hf_cot_dataset.json"
    manifest.write_text(json.dumps(read(manifest) | {"format_version": 99}))
    assert "format version 99" in refusal("data", "show", folder)


def test_show_marks_the_trained_tokens(graph_folder, math_folder, text_model):
    row = read_dataset(graph_folder).splits["test_id"].to_pylist()[0]
    lines = cli("data", "show", graph_folder, "--split", "test_id", "--rows", 1).out.splitlines()
    assert lines == [
        f"cot    {row['question']}⟦ {row['steps'][0]} {row['answer']} <eos>⟧",
        f"direct {row['question']}⟦ {row['answer']} <eos>⟧",
    ]
    shown = cli("data", "show", math_folder, "--tokenizer", text_model, "--reasoning", "direct", "--json")
    tokens = json.loads(shown.out)[0]
    assert (tokens["given"][0], "".join(tokens["trained"])) == ("<s>", " The answer is: 1</s>")
