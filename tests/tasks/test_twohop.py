import csv
import json
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_cot import HfCotError, format_cot
from hf_cot.data.folder import read_dataset, write_dataset
from hf_cot.generation.local import LocalGenerator
from hf_cot.tasks.shared.facts import paths_of
from hf_cot.tasks.twohop import TwoHop, builder, names
from hf_cot.tasks.twohop.queries import read_queries, select_subsets
from hf_cot.tasks.twohop.tokens import TwoHopTokens
from tests.support import REPOSITORY, cli, read, refusal, train

MODEL = "openai-community/gpt2"
COLUMNS = ["e1_label", "e2_label", "e3_label", "r1_template", "r2_template", "e2_aliases", "e3_aliases"]
ROW = {
    "entities": ["Bank of U.S. Virgin Islands", "U.S. Virgin Islands", "Washington, D.C."],
    "steps": ["U.S. Virgin Islands"],
    "answer": "Washington, D.C.",
    "bridge_aliases": ["Washington Isles"],
    "answer_aliases": ["Washington", "DC", "dc"],
}
FLAGS = {
    "first_hop": "first_hop_correct",
    "second_hop": "second_hop_correct",
    "composition": "composition_correct",
    "without_e1": "entity_shortcut_correct",
    "without_r1": "relation_shortcut_correct",
}


def write_queries(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **options).writerows([COLUMNS, *rows])
    return path


def row_of(head, bridge, answer, first="the country of {}", second="the capital of {}"):
    return [head, bridge, answer, first, second, "[]", "[]"]


@pytest.mark.parametrize(
    ("text", "named"),
    [("Russia", False), ("tell us more", False), ("born in the US.", True), ("UNITED STATES", True), ("USSR", False)],
)
def test_names_match_whole_words(text, named):
    assert names(text, "United States", ["US", "us"]) is named


@given(st.text(min_size=1).filter(lambda name: name == name.strip()))
def test_any_name_is_found_between_words_and_not_inside_one(name):
    assert names(f"it is {name} now", name, [])
    assert not names(f"x{name}x", name, []) or not name.isalnum()


@pytest.mark.parametrize(
    ("output", "right", "bridge_named", "answer_named"),
    [
        (" U.S. Virgin Islands. Washington, D.C.", True, True, True),
        (" Peru. the DC\nLima", True, False, True),
        (" Washington Isles. Lima", False, True, False),
        (" Washington. Lima", False, False, True),
        (" Peru. George Washington", False, False, False),
        (" Bank of U.S. Virgin Islands. Washington,\xa0D.C.", True, False, True),
        (" the city of Washington, which", False, False, True),
    ],
)
def test_bridge_and_answer_are_judged_although_names_hold_full_stops(output, right, bridge_named, answer_named):
    task = TwoHop()
    assert task.is_right(task.read(output, "plain").answer, ROW) is right
    assert task.verdicts(output, ROW, "cot", "plain") == {"bridge_named": bridge_named, "answer_named": answer_named}


def test_the_real_rows_give_their_own_prompts_and_every_gold_target_scores_as_right(real_data):
    folder = real_data / "hopping_too_late"
    rows = [row for path in folder.glob("*.csv") for row in csv.DictReader(path.open(encoding="utf-8"))]
    queries, counts = read_queries(str(folder))
    assert {query.prompts["composition"] for query in queries} == {row["source_prompt"] for row in rows}
    assert counts["rows_read"] == len(rows)
    by_prompt, task = {query.prompts["composition"]: query for query in queries}, TwoHop()
    for row in rows:
        query = by_prompt[row["source_prompt"]]
        chain = {"answer": query.entities[2], "answer_aliases": query.answer_aliases}
        assert task.is_right(task.read(f" {row['e2_label']}. {row['e3_label']}", "plain").answer, chain)


def test_the_subsets_are_the_papers_for_every_pattern_of_right_answers(tmp_path):
    rows = [row_of(f"Head{n}", f"Bridge{n}", f"Tail{n}", f"the r{n} of {{}}") for n in range(32)]
    queries, counts = read_queries(str(write_queries(tmp_path / "q.csv", rows)))
    outputs = {}
    for n, query in enumerate(queries):
        for bit, kind in enumerate(FLAGS):
            outputs[query.prompts[kind]] = query.entities[1 if kind == "first_hop" else 2] if n >> bit & 1 else "no"
    data = select_subsets(queries, outputs, counts)
    assert data.splits["train"]["answer"].to_pylist() == [f"Tail{0b101}", f"Tail{0b111}"]
    assert data.splits["test"]["answer"].to_pylist() == [f"Tail{0b011}"]
    assert (data.counts["answered_without_e1"], data.counts["left_after_shortcuts"]) == (16, 8)
    assert format_cot(data.splits["test"].to_pylist()[0]) == {
        "prompt": "the capital of the r3 of Head3 is",
        "completion": " Bridge3. Tail3",
    }
    with pytest.raises(HfCotError, match=r"subset is empty.*left after shortcuts 32"):
        select_subsets(queries, dict.fromkeys(outputs, ""), counts)


@pytest.mark.parametrize(
    ("change", "cause"),
    [({5: "__import__('os')"}, "list of names in `e2_aliases`"), ({3: "the country"}, "one {}"), ({2: ""}, "e3_label")],
)
def test_a_bad_row_is_named_before_the_model_is_loaded(tmp_path, change, cause):
    row = [change.get(index, value) for index, value in enumerate(row_of("a", "b", "c"))]
    path = write_queries(tmp_path / "q.csv", [row_of("NA", "007", "x"), row], delimiter=";")
    message = refusal("data", "twohop", "--out", tmp_path / "out", "--queries", path, "--model", "no/model")
    assert cause in message
    assert re.search(r"q\.csv, (row|line) 3", message)


def test_asking_the_model_resumes_and_equals_stock_generate(text_model, tmp_path, monkeypatch):
    prompts, write, asked = [f"Ann has {n} pens{' and' * (n % 3)}" for n in range(10)], LocalGenerator.write, []

    def stopped_after_a_batch(self, prompts, temperature, receive):
        def stop(outputs):
            receive(outputs)
            if len(asked) == 1:
                raise KeyboardInterrupt

        asked.append(len(prompts))
        write(self, prompts, temperature, stop)

    monkeypatch.setattr(LocalGenerator, "write", stopped_after_a_batch)
    settings = TwoHop.Settings(queries="", model=str(text_model), batch_size=2)
    with pytest.raises(KeyboardInterrupt):
        builder.first_lines(prompts, tmp_path, settings)
    outputs = builder.first_lines(prompts, tmp_path, settings)
    assert asked == [10, 8]
    model, tokenizer = AutoModelForCausalLM.from_pretrained(text_model), AutoTokenizer.from_pretrained(text_model)
    for prompt in prompts:
        batch = tokenizer(prompt, return_tensors="pt")
        new = model.generate(**batch, max_new_tokens=10, do_sample=False)[0, batch.input_ids.shape[1] :]
        assert outputs[prompt] == tokenizer.decode(new, skip_special_tokens=True).strip().split("\n")[0].strip()


def test_from_a_csv_to_a_tuned_model_and_its_circuit(text_model, tmp_path, monkeypatch):
    """The tiny model knows nothing, so its first answers are given here. All that follows is real."""
    places = zip("ABCDEFGH", ["Is. One", "Jay", "Kay Land", "Lo"] * 2, ["Mu", "Nu St.", "Ox", "Pi"] * 2, strict=True)
    rows = [row_of(f"Mr {head}", bridge, answer) for head, bridge, answer in places]
    queries = write_queries(tmp_path / "q.csv", rows)
    known = {f"the country of {row[0]} is": row[1] for row in rows} | {f"the capital of {r[1]} is": r[2] for r in rows}
    known |= {f"the capital of the country of {row[0]} is": row[2] for row in rows[:6]}
    monkeypatch.setattr(builder, "first_lines", lambda prompts, *rest: {p: known.get(p, "") for p in prompts})
    built = cli("data", "twohop", "--out", tmp_path / "data", "--queries", queries, "--model", text_model, "--json")
    assert json.loads(built.out)["splits"] == {"train": 6, "test": 2}

    some = cli("data", "twohop", "--out", tmp_path / "some", "--queries", queries, "--model", text_model, "--limit", 4)
    assert some.code == 0
    assert [path.entities[0] for path in paths_of(read_dataset(tmp_path / "some").splits["test"])] == ["Mr G"]

    data, tokenizer = read_dataset(tmp_path / "data"), AutoTokenizer.from_pretrained(text_model)
    path = paths_of(data.splits["train"])[0]
    pieces = TwoHopTokens(data, tokenizer).pieces(path.entities[0], path.relations, path.entities[1:2])
    texts = ["<s>the capital of", " the country of", " Mr A", " is", " Is. One", "."]
    assert [tokenizer.decode(ids) for ids in pieces.values()] == texts

    flags = f"--model_name_or_path {text_model} --dataset_name {tmp_path / 'data'} --num_train_epochs 3"
    train(tmp_path / "lora", flags, "--config", REPOSITORY / "recipes/single/twohop_lora.yaml")
    assert read(tmp_path / "lora/adapter_config.json")["r"] == 32
    assert "eval_test_bridge_named_accuracy" in read(tmp_path / "lora/eval_results.json")
    before = cli("evaluate", text_model, "--dataset", tmp_path / "data", "--out", tmp_path / "before", "--json")
    assert json.loads(before.out)["eval_test_answer_named_accuracy"] == 0


def test_circuits_on_real_prompts_patch_entities_of_several_tokens(tmp_path, no_pictures):
    countries = {"Paris": "France", "Rome": "Italy", "Tokyo": "Japan", "Madrid": "Spain"}
    landmarks = {"the Louvre Museum": "Paris", "the Roman Forum": "Rome", "the Tokyo Tower": "Tokyo"}
    landmarks |= {"the Prado Museum": "Madrid"}
    rows = [
        row_of(head, city, countries[city], "the city of {}", "the country of {}") for head, city in landmarks.items()
    ]
    queries, counts = read_queries(str(write_queries(tmp_path / "q.csv", rows)))
    outputs = {prompt: "" for query in queries for prompt in query.prompts.values()}
    for index, query in enumerate(queries):
        outputs |= {query.prompts["first_hop"]: query.entities[1], query.prompts["second_hop"]: query.entities[2]}
        outputs[query.prompts["composition"]] = query.entities[2] * bool(index)
    data = replace(select_subsets(queries, outputs, counts), build={"command": "twohop", "settings": {}})
    write_dataset(data, tmp_path / "data")
    flags = "--use_cpu --use_peft --max_steps 7 --learning_rate 3e-3 --per_device_train_batch_size 3 --max_new_tokens 6"
    train(tmp_path / "run", f"{flags} --model_name_or_path {MODEL} --dataset_name {tmp_path / 'data'}")
    traced = cli("circuit", tmp_path / "run", "--split", "train", "--layer-step", 6, "--threshold", 0.1, "--json")
    first, second = json.loads(traced.out)["splits"]["train"]
    assert (first["pieces"], second["pieces"][-2:]) == (["r2", "r1", "e1", "is"], ["e2", "."])
    assert first["depends_on"] == ["e1"]
    assert first["inputs"]["r1"]["depends"] == "no donor"
    assert first["lens"]["is"]["e2"][12] == 1
