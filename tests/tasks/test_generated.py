"""Arithmetic, state tracking and comparison: rows against independent references, and each from data to report."""

import ast
import json
import re
from collections import Counter
from functools import cache, reduce
from importlib import import_module
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_cot
from hf_cot.data.building import Build
from hf_cot.plugins.registry import TASKS
from hf_cot.plugins.task_protocols import size_rule
from hf_cot.tasks.shared.sizes import splits_by_size
from tests.support import REPOSITORY, cli, read, refusal

SMALL = {
    "add": ("arithmetic", {"digits": 3, "test_digits": [4, 6], "train_rows": 200, "test_rows": 4}),
    "multiply": ("arithmetic", {"operation": "multiply", "digits": 2, "train_rows": 200, "test_rows": 4}),
    "parity": ("state", {"length": 6, "test_length": 8, "train_rows": 80, "test_rows": 4}),
    "s5": ("state", {"group": "s5", "length": 3, "train_rows": 200, "test_rows": 4}),
    "comparison": ("comparison", {"entities": 12, "attributes": 2, "values": 5, "ood_fraction": 0.3, "ratio": 2}),
}
TINY = {"n_embd": 16, "n_head": 2, "n_layer": 1, "max_steps": 2, "warmup_steps": 0, "eval_strategy": "no"}
TINY |= {"per_device_train_batch_size": 8}


@cache
def built(name, **changes):
    task, settings = SMALL[name]
    return Build.of(task, settings | changes).chains()


def all_rows(data):
    return [row for table in data.splits.values() for row in table.to_pylist()]


@pytest.mark.parametrize("name", ["arithmetic", "state", "comparison"])
def test_a_task_imports_only_the_public_names(name):
    tree = ast.parse((REPOSITORY / f"hf_cot/tasks/{name}.py").read_text())
    ours = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.module.startswith("hf_cot")]
    imported = {alias.name: getattr(import_module(node.module), alias.name) for node in ours for alias in node.names}
    assert imported
    assert set(imported) <= set(hf_cot.__all__)
    assert all(found is getattr(hf_cot, name) for name, found in imported.items())


@given(digits=st.integers(1, 30), seed=st.integers(0, 99), operation=st.sampled_from(["add", "multiply"]))
def test_arithmetic_is_pythons(digits, seed, operation):
    task = TASKS.get("arithmetic")
    settings = task.Settings(operation, digits, digits, (digits,), 3, 1)
    for row in task.build(settings, Random(seed))["train"]:
        a, b = int(row["a"]), int(row["b"])
        assert (len(str(a)), len(str(b))) == (digits, digits)
        assert row["answer"] == row["value"] == str(a + b if operation == "add" else a * b)
        if operation == "add":
            carries = [(a % 10**k + b % 10**k) // 10**k for k in range(digits + 1)]
            wanted = [a // 10**k % 10 + b // 10**k % 10 + carry for k, carry in enumerate(carries)]
        else:
            pairs = [(a * (b % 10 ** (k + 1) - b % 10**k), a * (b % 10 ** (k + 1))) for k in range(digits)]
            wanted = [value for pair in pairs for value in pair][1:]
        assert row["steps"] == list(map(str, wanted))


def test_arithmetic_is_written_as_the_docs_show():
    task = TASKS.get("arithmetic")
    add = {"question": "653 + 149", "steps": ["12", "10", "8", "0"], "answer": "802"}
    times = {"question": "53 * 49", "steps": ["477", "2120", "2597"], "answer": "2597"}
    assert "".join(task.write(add, "cot", "symbols")) == "6 5 3 + 1 4 9 <start> =12 =10 =8 =0 <answer> 2 0 8 0"
    assert task.write(times, "cot", "symbols")[1] == " 7 7 4 <step> 0 2 1 2 <step> 7 9 5 2 <answer> 7 9 5 2"
    assert "".join(task.write(times, "cot", "words")).splitlines() == [
        "Question: 53 * 49",
        "Answer: Step 1: 53*9=477",
        "Step 2: 53*40=2120",
        "Step 3: 477+2120=2597",
        "The answer is: 2597",
    ]
    # Cho et al. give 653+049=2070 the positions 4 3 2 1 4 3 2 1 2 3 4 5. Here the sign and <start> stay at 0.
    assert task.positions(["6", "5", "3", "+", "0", "4", "9", "<start>"], "direct") == [
        4,
        3,
        2,
        0,
        4,
        3,
        2,
        0,
        1,
        2,
        3,
        4,
        5,
    ]


@pytest.mark.parametrize("name", ["parity", "s5"])
def test_states_are_sums_of_bits_and_products_of_permutation_matrices(name):
    for row in all_rows(built(name)):
        elements = row["question"].split()
        for end, state in enumerate([*row["steps"], row["answer"]], 1):
            if name == "parity":
                assert int(state) == sum(map(int, elements[:end])) % 2
            else:
                matrices = [np.eye(5, dtype=int)[[int(digit) - 1 for digit in each]] for each in elements[:end]]
                assert state == "".join(map(str, reduce(np.matmul, reversed(matrices)) @ np.arange(1, 6)))


def test_comparisons_follow_from_the_facts_and_keep_ood_facts_out_of_training():
    data = built("comparison")
    rows = {split: table.to_pylist() for split, table in data.splits.items()}
    facts = {row["question"]: row["answer"] for row in rows["train"] if not row["steps"]}
    held_out = {row["question"] for row in rows["atomic_ood"]}
    assert (len(facts), len(held_out), len(rows["train"])) == (24, 8, 24 + 2 * 16)
    pairs = []
    for split in ("train", "test_id", "test_ood"):
        for row in filter(lambda row: row["steps"], rows[split]):
            attribute, *entities, _ = row["question"].split()
            used = [f"{attribute} {entity}" for entity in entities]
            first, second = (int(facts[fact][1:]) for fact in used)
            assert row["steps"] == [facts[fact] for fact in used]
            assert row["answer"] == ["equal", "greater", "less"][np.sign(first - second)]
            assert [fact in held_out for fact in used] == [split == "test_ood"] * 2
            pairs.append(frozenset(used))
    assert len(pairs) == len(set(pairs))
    more = built("comparison", ratio=3)
    assert more.splits["test_id"] == data.splits["test_id"]
    assert more.graph_fingerprint == data.graph_fingerprint != built("comparison", ood_fraction=0.2).graph_fingerprint


@given(base=st.integers(4, 9), rows=st.integers(1, 60), seed=st.integers(0, 99))
def test_splits_by_size_never_repeat_a_question_and_tests_stay_put(base, rows, seed):
    def draw(train_rows):
        splits = splits_by_size(
            lambda *both: both, lambda size: base**size, [1, 2, 3], [3, 4], Random(seed), train_rows
        )
        return {split: list(found) for split, found in splits.items()}

    splits, everything = draw(rows), draw(None)
    drawn = [each for found in splits.values() for each in found]
    assert (len(splits["train"]), len(drawn)) == (rows, len(set(drawn)))
    assert {size for size, _ in splits["test_ood"]} == {4}
    assert splits["test_id"] == everything["test_id"]
    every = [(size, number) for size in (1, 2, 3) for number in range(base**size)]
    assert sorted(everything["train"] + everything["test_id"]) == every


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("arithmetic --digits 1 --train-rows 91", "only 90 distinct"),
        ("arithmetic --digits 3 --min-digits 2 --test-digits 1 --test-rows 101", "size 1 has 100"),
        ("arithmetic --digits 201", "past the limit of 200"),
        ("arithmetic --digits 2 --min-digits 3", "above --digits"),
        ("arithmetic --digits 12 --train-rows 1000000000", "past the limit"),
        ("arithmetic --train-rows 0", "1 or more"),
        ("state --length 8 --train-rows 1000", "distinct questions"),
        ("state --length 3", "too few questions"),
        ("state --length 1000 --train-rows 1000000", "past the limit"),
        ("comparison --entities 20 --ratio 9", "the distinct ones number"),
        ("comparison --ratio nan", "Choose above 0"),
        ("comparison --entities 10", "hold out at least 2"),
    ],
)
def test_more_than_exists_is_refused(flags, cause, tmp_path):
    assert cause in refusal("data", *flags.split(), "--out", tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("name", SMALL)
def test_every_style_reads_what_it_writes_with_noise_too(name):
    clean, data = built(name), built(name, noise_ratio=0.5, noise_target="both")
    task, train = data.task, data.splits["train"]
    noisy = [row for row in train.to_pylist() if row["clean_answer"]]
    assert 0.3 < len(noisy) / sum(bool(row["steps"]) for row in train.to_pylist()) < 0.7
    for row in noisy:
        assert all(map(str.__ne__, [*row["steps"], row["answer"]], [*row["clean_steps"], row["clean_answer"]]))
        assert name != "comparison" or row["answer"] in ("less", "equal", "greater")
    for style in task.styles:
        symbols = set(task.symbols(train, style))
        assert symbols == set(task.symbols(clean.splits["train"], style))
        for row in all_rows(data):
            for reasoning in ("cot", "direct"):
                prompt, completion = task.write(row, reasoning, style)
                assert task.read(completion, style) == (row["steps"] if reasoning == "cot" else [], row["answer"])
                assert style == "words" or set((prompt + completion).split()) <= symbols
                if style == "coupled":
                    assert len(task.positions(prompt.split(), reasoning)) == len((prompt + completion).split())


@pytest.mark.parametrize("name", SMALL)
@given(data=st.data())
def test_an_output_with_one_token_changed_is_never_the_same_chain(name, data):
    rows = built(name)
    task, row = rows.task, data.draw(st.sampled_from(rows.splits["test_id"].to_pylist()))
    words = task.write(row, "cot", "symbols")[1].split()
    at = data.draw(st.integers(0, len(words) - 1))
    words[at] = data.draw(st.sampled_from([s for s in task.symbols(rows.splits["train"], "symbols") if s != words[at]]))
    assert task.read(" ".join(words), "symbols") != (row["steps"], row["answer"])


def test_a_chain_in_words_with_wrong_working_is_wrong():
    task, row = TASKS.get("arithmetic"), built("multiply").splits["test_id"].to_pylist()[-1]
    own = task.write(row, "cot", "words")[1]
    assert task.verdicts(own, row, "cot", "words") == {"chain": True}
    assert task.verdicts(own.replace("*", "+", 1), row, "cot", "words") == {"chain": False}


def test_the_builder_prints_what_shortcuts_score(tmp_path):
    flags = ["data", "arithmetic", "--digits", 2, "--test-digits", 3, "--train-rows", 3000, "--out", tmp_path / "d"]
    printed, found = cli(*flags).out, json.loads(cli(*flags, "--json").out)["shortcuts"]
    data = hf_cot.build("arithmetic", digits=2, test_digits=3, train_rows=3000)
    trained = set(zip(data["train"]["a"], data["train"]["b"], strict=True))
    counts = Counter(data["train"]["value"])
    commonest = min(counts, key=lambda value: (-counts[value], value))
    rows = [row for row in data["test_id"] if len(row["a"]) == 2]
    no_carry = [all(int(x) + int(y) < 10 for x, y in zip(row["a"], row["b"], strict=True)) for row in rows]
    assert found == data.shortcuts
    assert found["test_id_2digit"] == pytest.approx({
        "commonest answer": np.mean([row["value"] == commonest for row in rows]),
        "recalled with the operands swapped": np.mean([(row["b"], row["a"]) in trained for row in rows]),
        "no carries": np.mean(no_carry),
        "the split's commonest answer": max(Counter(row["value"] for row in rows).values()) / len(rows),
    })  # fmt: skip
    assert re.search(rf"test_id_2digit .* {np.mean(no_carry):.3f}", printed)


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(
    ("name", "style", "group"),
    [
        ("add", "coupled", "test_ood_6digit"),
        ("multiply", "symbols", "test_id_2digit"),
        ("parity", "coupled", "test_ood_8element"),
        ("comparison", "symbols", "test_ood"),
    ],
)
def test_a_task_goes_from_data_to_circuit_and_report(name, style, group, tmp_path):
    task, settings = SMALL[name]
    data = hf_cot.build(task, out=tmp_path / "data", style=style, **settings)
    run = hf_cot.train(data, out=tmp_path / "run", noise_ratio=0.2, **TINY)
    assert f"eval_{group}_chain_accuracy" in run.scores
    assert name == "comparison" or not any("hop" in key for key in run.scores)
    first = run.predictions("test_id").iloc[0]
    assert run.ask(first.question, max_new_tokens=3).output.split() == first.output.split()[:3]
    circuit = hf_cot.analyze(run, "circuit", examples=2, split=group)
    rows = (
        row
        for row in data[re.sub(r"_\d.*", "", group)]
        if name == "comparison" or f"_{size_rule(run.chains.task)(row)}" in group
    )
    assert len(circuit["splits"][group]) == len(next(rows)["steps"]) + 1
    assert any(stage["bridges"] for stage in circuit["splits"][group]) == (name != "multiply")
    assert cli("report", tmp_path / "run").code == 0
    page = (tmp_path / "run/report/report.html").read_text()
    assert "What shortcuts score" in page
    assert "bridge" not in re.sub(r"base64,[^\"]*", "", page)
    assert ("The first layer where a step is" in page) == (name != "multiply")
    assert ("By size" in page) == (name != "comparison")
    assert read(tmp_path / "run/hf_cot_run.json")["dataset"]["shortcuts"][group] == data.shortcuts[group]


def test_a_run_is_tested_on_other_sizes_but_never_on_what_it_was_trained_on(tmp_path):
    run = hf_cot.train(hf_cot.build("state", out=tmp_path / "a", length=6, test_length=7), out=tmp_path / "run", **TINY)
    other = hf_cot.build("state", out=tmp_path / "b", length=9, min_length=8, test_length=(5, 10), test_rows=20, seed=1)
    trained = list(run.dataset["train"]["question"])
    unseen = [q for q in other["test_ood"]["question"] if not any(each.startswith(q) for each in trained)]
    assert 20 <= len(unseen) < 25
    assert hf_cot.evaluate(run, other)["eval_test_ood_n"] == len(unseen)


def test_the_commonest_answer_to_a_fact_is_a_value():
    data = hf_cot.build("comparison", **SMALL["comparison"][1])
    counts = Counter(row["answer"] for row in data["train"] if not row["steps"])
    commonest = min(counts, key=lambda value: (-counts[value], value))
    wanted = np.mean([answer == commonest for answer in data["atomic_id"]["answer"]])
    assert data.shortcuts["atomic_id"]["commonest answer"] == wanted > 0


def test_the_circuit_of_an_answer_of_several_tokens_is_found_and_drawn(tmp_path):
    data = hf_cot.build("arithmetic", out=tmp_path / "data", digits=1, test_digits=1)
    flags = TINY | {"n_embd": 32, "max_steps": 200, "per_device_train_batch_size": 32, "learning_rate": 1e-2}
    run = hf_cot.train(data, out=tmp_path / "run", **flags)
    circuit = hf_cot.analyze(run, "circuit", split="train_sample", examples=30)
    first, _, last = circuit["splits"]["train_sample"]
    assert (first["depends_on"], last["found"]) == (["q1", "q2"], True)
    assert circuit.plot().axes
