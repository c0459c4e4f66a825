"""A user's own chains, trained from scratch."""

import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_cot
from hf_cot.core.schema import CHAIN_SCHEMA
from hf_cot.models.symbols import symbol_tokenizer
from hf_cot.plugins.registry import TASKS
from tests.support import cli, read, refusal, train

TINY = "--n_embd 16 --n_head 2 --n_layer 1 --max_steps 2 --warmup_steps 0 --per_device_train_batch_size 4"
TINY += " --eval_strategy no --max_eval_samples 8"
PIECES = ["a", "é", "漢", " ", "  ", "\t", "\\", "<", ">", "<eos>", "<\\eos>", "<step>", "<answer>", "<space>", "<unk>"]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join).filter(str.strip)
LINES = "1 2 * 3||6 3 + 0 #### 6 3\n4 1 * 2||<<4*2=8>> <<1*2=2>> #### 8 2\n"


def write_rows(path, rows):
    path.write_text(
        "".join(json.dumps(dict(zip(("question", "steps", "answer"), row, strict=True))) + "\n" for row in rows)
    )
    return path


@pytest.mark.parametrize("style", ["plain", "characters"])
@given(question=TEXTS, steps=st.lists(TEXTS, max_size=3), answer=TEXTS)
def test_any_text_comes_back_through_the_tokenizer(style, question, steps, answer):
    task, row = TASKS.get("text").in_style(style), {"question": question, "steps": steps, "answer": answer}
    tokenizer = symbol_tokenizer(task.symbols(pa.Table.from_pylist([row], CHAIN_SCHEMA), style))
    prompt, completion = (tokenizer(text).input_ids for text in task.write(row, "cot", style))
    assert not set(prompt + completion) & set(tokenizer.all_special_ids)
    reading = task.read(tokenizer.decode(completion), style)
    assert reading == ([" ".join(step.split()) for step in steps], " ".join(answer.split()))
    assert task.is_right(reading.answer, row)


@pytest.mark.parametrize(("owner", "answer", "gold"), [("text", "the cat.", "Cat"), ("math", "0.50", "1/2")])
def test_matching_is_exact_where_the_tasks_own_is_not(owner, answer, gold):
    assert TASKS.get(owner).is_right(answer, {"answer": gold})
    assert not TASKS.get(owner).in_style("plain").is_right(answer, {"answer": gold})


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("answers", ["{}", "word{}"], ids=["math", "text"])
def test_chains_train_from_scratch_with_no_further_flag(answers, tmp_path):
    rows = [(f"from {a} to {b}", [f"via {a}"], answers.format(b)) for a in range(4) for b in range(4)]
    tests = [rows[0], ("from  0 to 1", *rows[1][1:]), ("from 9 to 1", *rows[1][1:]), ("to 0 from 1", *rows[1][1:])]
    sources = {"train": write_rows(tmp_path / "a.jsonl", rows), "test": write_rows(tmp_path / "b.jsonl", tests)}
    hf_cot.build("chains", out=tmp_path / "data", **sources)
    outcome = train(tmp_path / "run", TINY, "--dataset_name", tmp_path / "data")
    assert "1 words of test (9) occur in no training row" in outcome.err
    assert "test: 2 rows are left out, since the model was trained on their question" in outcome.out
    run = hf_cot.load_run(tmp_path / "run")
    assert (run.settings["chain_style"], run.scores["eval_test_n"], run.scores["eval_test_unknown_words"]) == (
        "plain",
        2,
        1,
    )
    assert run.predictions("test").unknown_words.fillna(False).tolist() == [True, False]
    assert hf_cot.evaluate(run) == run.scores
    assert run.ask("to 0 from 1").output == run.predictions("test").output[1]
    assert len(hf_cot.analyze(run, "circuit", examples=2)["splits"]["test"]) == 2

    plain = hf_cot.build("chains", style="plain", noise_ratio=0.5, **sources)
    assert plain["test"]["question"] == ["from 9 to 1", "to 0 from 1"]
    assert plain.chains.counts["test_words_not_in_train"] == 1


@pytest.mark.parametrize(
    "saved", [LINES, "\ufeff" + LINES.replace("\n", " \r\n\r\n"), LINES.replace("||", " || ").strip()]
)
def test_lines_are_read_however_they_were_saved(saved, tmp_path):
    (tmp_path / "train.txt").write_bytes(saved.encode())
    data = hf_cot.build("chains", train=tmp_path, test=tmp_path / "train.txt")
    assert [(row["task"], row["question"], row["steps"], row["answer"]) for row in data["train"]] == [
        ("text", "1 2 * 3", ["6 3 + 0"], "6 3"),
        ("text", "4 1 * 2", ["4*2=8", "1*2=2"], "8 2"),
    ]


@pytest.mark.parametrize("line", ["a,b,c", "a||b", "a||b||c #### d", "a||b #### c #### d"])
def test_a_line_in_another_form_is_refused_by_its_number(line, tmp_path):
    (tmp_path / "rows.txt").write_text(LINES + line)
    message = refusal("data", "chains", "--train", tmp_path / "rows.txt", "--out", tmp_path / "data")
    assert "line 3 is not `question||steps #### answer`" in message


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize(("file", "rows"), [("mult4x4/test_bigbench.txt", 1000), ("prosqa/prosqa_test.json", 160)])
def test_published_chains_go_from_file_to_report(real_data, file, rows, tmp_path):
    data = hf_cot.build("chains", train=real_data / file, out=tmp_path / "data")
    assert (len(data["train"]), len(data["test"])) == (0.9 * rows, 0.1 * rows)
    for row in data["test"] if "mult" in file else ():
        a, b, product = (int(text.replace(" ", "")[::-1]) for text in (*row["question"].split("*"), row["answer"]))
        assert a * b == product
    train(tmp_path / "run", TINY, "--dataset_name", tmp_path / "data", "--max_new_tokens", 8)
    assert cli("report", tmp_path / "run").code == 0
    assert read(tmp_path / "run/eval_results.json")["eval_test_n"] == 8
    assert "What shortcuts score" in (tmp_path / "run/report/report.html").read_text()


@pytest.mark.usefixtures("no_pictures")
def test_other_tests_are_judged_by_the_runs_own_training_rows(tmp_path):
    rows = [(f"say w{n}", [f"w{n}"], f"w{n}") for n in range(12)]
    first, second, tests = (
        write_rows(tmp_path / f"{n}.jsonl", part) for n, part in enumerate((rows[:6], rows[6:], rows[4:9]))
    )
    data = hf_cot.build("chains", out=tmp_path / "a", train=first, test=(second, f"5digit={second}"))
    train(tmp_path / "run", TINY, "--dataset_name", data.folder)
    scores = hf_cot.evaluate(tmp_path / "run", hf_cot.build("chains", out=tmp_path / "b", train=second, test=tests))
    assert [row["question"] for row in read(scores.folder / "predictions/test.jsonl")] == ["say w6", "say w7", "say w8"]
    assert scores["eval_test_unknown_words"] == 3
    assert cli("report", tmp_path / "run").code == 0
    assert "test,test_5digit" in (tmp_path / "run/report/tables/accuracy.csv").read_text()


def test_noise_keeps_the_sample_where_a_question_has_several_chains(tmp_path):
    rows = [(f"say w{n}", steps, f"w{n}") for n in range(20) for steps in ([], [f"it is w{n}"])]
    data = hf_cot.build("chains", train=write_rows(tmp_path / "a.jsonl", rows), style="plain", noise_ratio=0.5)
    assert all(row["clean_steps"] or row["steps"] for row in data["train_sample"])
