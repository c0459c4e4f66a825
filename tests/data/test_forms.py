"""Forms of a chain as text: what each task writes, and how outputs are judged. Nothing is trained here."""

from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_cot
from hf_cot import HfCotError
from hf_cot.api import build_chains
from hf_cot.data.chains import ChainDataset, table_of
from hf_cot.data.form_checks import check_form
from hf_cot.evaluation.evaluator import Evaluator
from hf_cot.generation.generator import Continuation
from hf_cot.plugins.form import Form
from hf_cot.tasks.shared.completions import cut_completion
from hf_cot.tasks.shared.facts import GRAPH_SCHEMA
from tests.support import cli, refusal, text_tokenizer

FORMS = ("skip", "reversed", "answer_first", "filler")
FEW = {"train_rows": 30, "test_rows": 2}
GRAPH = {"entities": 12, "relations": 6, "out_degree": 5, "ood_fraction": 0.3, "ratio": 1, "hops": 3}
BUILDS = {
    "graph": ("composition", GRAPH),
    "parity": ("state", {"length": 7, "min_length": 5, "test_length": 8, **FEW}),
    "sums": ("arithmetic", {"digits": 3, "min_digits": 3, "test_digits": 4, **FEW}),
    "products": ("arithmetic", {"operation": "multiply", "digits": 2, "min_digits": 2, "test_digits": 3, **FEW}),
    "comparison": ("comparison", {"entities": 10, "attributes": 1, "ood_fraction": 0.3, "ratio": 1}),
}
PENS = {"question": "Pens?", "steps": ["Ann has 2.", "She gets 3 more.", "That is 5."], "answer": "5"}
PATH = {"question": "a r s t", "steps": ["b", "c"], "answer": "d", "entities": [*"abcd"], "relations": [*"rst"]}
SUM = {"question": "58 + 67", "steps": ["15", "12", "1"], "answer": "125", "a": "58"}
tokenizer = cache(text_tokenizer)


def dataset_of(task, style, *rows, **form):
    table = table_of(({"task": task, "style": style} | row for row in rows), GRAPH_SCHEMA)
    return ChainDataset({"train": table}, form=Form(**form))


@cache
def built(name):
    if name in BUILDS:
        return build_chains(BUILDS[name][0], None, False, BUILDS[name][1])
    train, test = (dataset_of(name, "alpaca", PENS | {"question": text}).splits["train"] for text in ("Pens?", "Now?"))
    return ChainDataset({"train": train, "test": test})


def predicted(evaluator, question, output, cut_off=False):
    return evaluator._predict(question, Continuation([], cut_off, None, output), 10_000)


def judged(task, style, row, output, cut_off=False, **form):
    evaluator = Evaluator(dataset_of(task, style, row, **form), tokenizer(), "cot", style, 1)
    [question] = evaluator.questions([row | {"task": task, "style": style}], "cot")
    prediction = predicted(evaluator, question, output, cut_off)
    return prediction, {score.measure: score.value for score in evaluator.measures._score([prediction])}


@pytest.mark.parametrize(
    ("task", "style", "row", "completions"),
    [
        ("composition", "symbols", PATH, [" c d", " c b d", " d <because> b c", " . . d"]),
        (
            "composition",
            "restated",
            PATH,
            [" a s c t d", " a s c r b t d", " d <because> a r b s c t", " . . . . . . d"],
        ),
        (
            "state",
            "symbols",
            {"question": "1 1 0 1", "steps": ["1", "0", "0"], "answer": "1"},
            [" =0 =1", " =0 =0 =1 =1", " =1 <because> =1 =0 =0", " . . . =1"],
        ),
        (
            "arithmetic",
            "words",
            SUM,
            [
                " Step 1: 5+6+1=12\nThe answer is: 125",
                " Step 1: 0+0+1=1\nStep 2: 5+6+1=12\nStep 3: 8+7+0=15\nThe answer is: 125",
                " The answer is: 125\n<because>\nStep 1: 8+7+0=15\nStep 2: 5+6+1=12\nStep 3: 0+0+1=1",
                " . . .\n. . .\n. . .\nThe answer is: 125",
            ],
        ),
        (
            "math",
            "chat",
            PENS,
            [
                "She gets 3 more.\nThe answer is: 5",
                "That is 5.\nShe gets 3 more.\nAnn has 2.\nThe answer is: 5",
                "The answer is: 5\n<because>\nAnn has 2.\nShe gets 3 more.\nThat is 5.",
                ". . .\n. . . .\n. . .\nThe answer is: 5",
            ],
        ),
    ],
)
def test_what_each_form_writes(task, style, row, completions):
    for name, completion in zip(FORMS, completions, strict=True):
        data = dataset_of(task, style, row, name=name)
        assert data.task.write(row, "cot", style) == (data.plain_task.write(row, "cot", style)[0], completion)
        assert data.task.write(row, "direct", style) == data.plain_task.write(row, "direct", style)
        assert "".join(cut_completion(data.task, row, "cot", style)) == completion.partition("<because>")[0].rstrip()


@pytest.mark.parametrize("name", [*BUILDS, "math", "text"])
def test_a_model_that_writes_its_form_is_wholly_right_in_every_style_and_both_modes(name):
    for style in (style for style in built(name).task.styles if style != "chat"):
        forms = [Form(each, cot_share=share) for each in FORMS for share in (None, 1)]
        for form in [Form("filler")] if style == "coupled" else forms:
            data = replace(built(name), run_style=style, form=form)
            check_form(data, style)
            evaluator = Evaluator(data, tokenizer(), "cot", style, 1, max_samples=2, every_mode=True)
            symbols = set(data.task.symbols(data.splits["train"], style))
            for split, questions in evaluator.splits.items():
                texts = [data.task.write(each.row, each.reasoning, style) for each in questions]
                rows = [predicted(evaluator, each, text) for each, (_, text) in zip(questions, texts, strict=True)]
                for score in evaluator.measures._score(rows):
                    wanted = len(rows) if score.measure == "n" else score.measure.endswith("accuracy")
                    assert score.value == wanted, (style, form, split, score, rows)
                assert all(row["predicted_steps"] == row["steps"] for row in rows if "step_numbers" in row)
                assert not symbols or not split.startswith("train") or symbols >= set("".join(texts[0]).split())


def test_filler_takes_the_tokens_of_the_chain_and_tells_nothing_of_it():
    for name in BUILDS:
        data = replace(built(name), form=Form("filler"))
        for row in data.splits["test_ood"].to_pylist():
            whole, dots = (task.write(row, "cot", "symbols")[1].split() for task in (data.plain_task, data.task))
            answer = data.task.write(row, "direct", "symbols")[1].split()
            assert dots == ["."] * (len(whole) - len(answer)) + answer


@pytest.mark.parametrize(
    ("form", "output", "expected"),
    [
        ("skip", "c d", {"accuracy": 1, "chain": 1, "hop2": 1, "hop3": 1}),
        ("skip", "b d", {"accuracy": 1, "chain": 0, "hop2": 0, "hop3": 1}),
        ("reversed", "x b d", {"accuracy": 1, "chain": 0, "hop1": 1, "hop2": 0, "hop3": 1}),
        ("reversed", "b c d", {"accuracy": 1, "chain": 0, "hop1": 0, "hop2": 0, "hop3": 1}),
        ("answer_first", "x <because> b c", {"accuracy": 0, "chain": 0, "hop1": 1, "hop2": 1, "hop3": 0}),
        ("answer_first", "x <because> b d", {"accuracy": 0, "chain": 0, "hop1": 1, "hop2": 0, "hop3": 0}),
        ("answer_first", "b c d", {"accuracy": 1, "chain": 0, "hop1": 1, "hop2": 1, "hop3": 1, "reasoned": 1}),
        ("filler", ". . x", {"accuracy": 0, "chain": 0, "hop1": 1, "hop2": 1, "hop3": 0}),
        ("filler", ". d", {"accuracy": 1, "chain": 0, "hop1": 1, "hop2": 0, "hop3": 0}),
        ("filler", ". c d", {"accuracy": 1, "chain": 0, "hop1": 1, "hop2": 0, "hop3": 1, "reasoned": 1}),
    ],
)
def test_a_hop_keeps_its_number_in_every_form(form, output, expected):
    scores = judged("composition", "symbols", PATH, output, name=form)[1]
    counts = ("n", "cut_off", "unparsed")
    assert {name.removesuffix("_accuracy"): value for name, value in scores.items() if name not in counts} == expected


def test_an_answer_that_comes_first_is_not_read_from_its_chain_and_stands_if_that_is_cut_off():
    first = {"name": "answer_first"}
    _, scores = judged("math", "alpaca", PENS, " The answer is: 4\n<because>\nThe answer is: 5", **first)
    assert (scores["accuracy"], scores["strict_accuracy"], scores["flexible_accuracy"]) == (0, 0, 0)
    assert judged("math", "alpaca", PENS, "\n<because>\nThat is 5.", **first)[0]["predicted_answer"] is None
    assert judged("math", "alpaca", PENS, " The answer is: 5\n<because>\nAnn", cut_off=True, **first)[0]["correct"]
    assert not judged("composition", "symbols", PATH, "d", cut_off=True, **first)[0]["correct"]
    assert not dataset_of("math", "alpaca", PENS, **first).task.has_answered(" The answer is: 5\n")


def test_two_hop_questions_take_the_forms_that_one_step_allows():
    row = {"question": "the capital of the land of Ann is", "steps": ["New Land"], "answer": "Town"}
    row |= {"entities": ["Ann", "New Land", "Town"], "bridge_aliases": ["NL"], "answer_aliases": ["City"]}
    for name, output, names_bridge in (("answer_first", " Town <because> New Land.", 1), ("filler", " . . Town", 0)):
        assert dataset_of("twohop", "plain", row, name=name).task.write(row, "cot", "plain")[1] == output
        scores = judged("twohop", "plain", row, output, name=name)[1]
        assert (scores["accuracy"], scores["bridge_named_accuracy"], "reasoned" in scores) == (1, names_bridge, False)
    for name, why in (("skip", "would be a direct one"), ("reversed", "what `full` does")):
        with pytest.raises(HfCotError, match=why):
            check_form(dataset_of("twohop", "plain", row, name=name), "plain")


@given(st.integers(0, 40), st.integers(1, 9))
def test_skip_keeps_every_kth_step(count, every):
    steps = [f"s{number}" for number in range(1, count + 1)]
    kept = Form("skip", every).ordered({"steps": steps})["steps"]
    assert kept == [step for step in steps if int(step[1:]) % every == 0]


@given(st.floats(0, 1), st.floats(0, 1), st.integers(0, 99))
def test_a_larger_share_only_adds_rows(one, other, seed):
    def chosen(share, seed):
        return {number for number in range(400) if Form(cot_share=share, seed=seed).has_chain(f"q{number}")}

    assert chosen(min(one, other), seed) <= chosen(max(one, other), seed)
    assert abs(len(chosen(one, seed)) - 400 * one) < 45  # 4.5 standard deviations at most
    assert (len(chosen(0, seed)), len(chosen(1, seed))) == (0, 400)
    assert chosen(0.5, seed) != chosen(0.5, seed + 1)


def test_the_prompt_says_the_mode_in_the_tasks_own_words_if_it_has_any():
    def prompts(task, style, row, **form):
        return [dataset_of(task, style, row, **form).task.write(row, mode, style)[0] for mode in ("cot", "direct")]

    assert prompts("composition", "symbols", PATH, cot_share=0.5) == ["a r s t <cot>", "a r s t"]
    task = dataset_of("comparison", "symbols", PATH, cot_share=0.5).task
    asked = [task.write(task.row_for(question), "cot", "symbols")[0] for question in ("a1 e1 e2", "a1 e1")]
    assert asked == ["a1 e1 e2 ? <cot>", "a1 e1"]  # a fact has one prompt
    assert prompts("math", "alpaca", PENS, cot_share=0.5) == prompts("math", "alpaca", PENS)


class Labelled(hf_cot.SymbolTask):
    """Each step comes after the word of the question that it is for."""

    name = "labelled"

    def write(self, row, reasoning, style):
        steps = [f"{word} {step}" for word, step in zip(row["question"].split(), row["steps"], strict=False)]
        return super().write({**row, "steps": steps}, reasoning, style)


class Worded(hf_cot.SymbolTask):
    """Its direct completion is not the end of the other."""

    name = "worded"

    def write(self, row, reasoning, style):
        prompt, completion = super().write(row, reasoning, style)
        return prompt, completion if reasoning == "cot" else f" just{completion}"


class Counting(hf_cot.SymbolTask):
    """It reads nothing but two steps and an answer."""

    name = "counting"

    def read(self, output, style):
        found = super().read(output, style)
        return found if len(found.steps) == 2 else hf_cot.Reading([], None)


@pytest.mark.parametrize(
    ("task", "form", "why"),
    [
        (Labelled, {"name": "reversed"}, "Let its `write` read the row's `step_places`"),
        (Labelled, {"name": "skip"}, "would mix them up"),
        (Worded, {"name": "filler"}, "ends as the direct one does"),
        (Counting, {"name": "skip"}, "does not read that back"),
        (Counting, {"name": "answer_first"}, "holds <because>"),
        (Counting, {"cot_share": 1e-9}, "gives none of the 2 rows"),
    ],
)
def test_a_task_that_would_go_wrong_in_a_form_is_refused(task, form, why, registry):
    hf_cot.register_task(task())
    rows = ({"question": text, "steps": ["1", "2"], "answer": "3"} for text in ("a b", "c <because>"))
    with pytest.raises(HfCotError, match=why):
        check_form(dataset_of(task.name, "symbols", *rows, **form), "symbols")


@pytest.mark.parametrize("name", ["full", *FORMS])
def test_a_question_that_is_in_no_dataset_can_be_asked(name):
    task = dataset_of("composition", "restated", PATH, name=name).task
    assert task.write(task.row_for("a r s t"), "cot", "restated")[0] == "a r s t"


def test_a_split_may_not_have_the_name_of_anothers_direct_scores():
    data = dataset_of("composition", "symbols", PATH, cot_share=1)
    with pytest.raises(HfCotError, match="test_direct names the direct scores"):
        check_form(replace(data, splits=dict.fromkeys(("train", "test", "test_direct"), data.splits["train"])), "words")


def test_show_prints_rows_in_a_form(graph_folder):
    show = "data", "show", graph_folder, "--rows", 40
    lines = cli(*show, "--chain-form", "answer_first", "--cot-share", 0.5).out.splitlines()
    assert len(lines) == 40
    assert {(line.split()[0], "<cot>" in line) for line in lines} == {("cot", True), ("direct", False)}
    assert {line.split()[0] for line in lines if "<because>" in line} == {"cot"}
    assert "only `filler` keeps them" in refusal(*show, "--style", "coupled", "--chain-form", "answer_first")
    assert "needs --chain-form skip" in refusal(*show, "--keep-every", 3)
