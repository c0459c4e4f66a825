import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot import HfCotError, format_cot, format_direct
from hf_cot.tasks.math.builder import build_math
from hf_cot.tasks.math.rows import read_solution
from tests.support import cli, read, refusal, sum_row, texts_of, write_sums

ROWS = [sum_row(n) for n in range(3)]
LINES = [json.dumps(row) for row in ROWS]


def chains(path):
    return build_math(str(path), str(path)).splits["train"].to_pylist()


def test_gsm8k_is_read_whole(real_data):
    data = build_math(str(real_data / "gsm8k"), str(real_data / "gsm8k"))
    assert data.sizes == {"train": 7473, "test": 1319}
    first = data.splits["train"].to_pylist()[0]
    assert (len(first["steps"]), first["answer"]) == (2, "72")
    for table in data.splits.values():
        for row in table.to_pylist():
            assert row["answer"].removeprefix("-").isdigit()
            assert not any("<<" in step or "####" in step for step in row["steps"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + "\r\n".join(LINES) + "\r\n\r\n",
        "\n\n".join(LINES),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps({key.title(): value.replace("\n", "\r\n") for key, value in row.items()}) for row in ROWS),
    ],
)
def test_files_as_people_save_them_give_the_same_chains(tmp_path, text):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "clean.parquet")
    (tmp_path / "saved.json").write_bytes(text.encode())
    assert chains(tmp_path / "saved.json") == chains(tmp_path / "clean.parquet")
    assert chains(tmp_path / "saved.json")[1]["steps"] == ["She has 1+2=3."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{LINES[0]}\n{LINES[1][:-5]}".encode(), "line 2 is not valid JSON"),
        (b'{"question": "q", "answer": "no marker"}', "line 1 has no final answer"),
        (b'{"task": "q", "answer": "#### 1"}', "no column of questions. It has 'task, answer'"),
        (b'{"query": " ", "response": "#### 1"}', "line 1: no question"),
        (b'{"query": "q", "response": {"a": 1}}', "line 1 has {'a': 1} in `response`"),
        (b'{"query": "q", "Query": "r", "response": "#### 1"}', "line 1 has a column twice"),
        (b'{"query": "\\ud83d", "response": "#### 1"}', "line 1 has half a character"),
        (b"[1]", "row 1 is not an object"),
        (b"[" * 100_000, "nested too deeply"),
        (b"", "no rows"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named_with_its_row_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(HfCotError, match=f"bad.jsonl.*{cause}"):
        chains(tmp_path / "bad.jsonl")


QUESTION, WORKING = "Ann has 600 pens. She doubles them. How many has she?", "She has 600 * 2 = 1,200.\n\nThat is all."
WRAPPED = (
    "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n"
    f"### Instruction:\n{QUESTION}\n\n### Response: Let's think step by step."
)


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.mark.parametrize(
    "row",
    [
        {"question": QUESTION, "answer": WORKING.replace("= ", "= <<600*2=1200>>") + "\n#### 1,200"},
        {"query": QUESTION, "response": f"{WORKING}\n#### 1200\nThe answer is: 1200"},
        {"query": QUESTION, "response": f"{WORKING} #### 1200\nThe answer is: 1200."},
        {"instruction": QUESTION, "input": "", "output": f"{WORKING} The answer is: 1,200."},
        {"instruction": WRAPPED, "input": None, "output": f"{WORKING}\n#### 1200\nThe answer is: 1200"},
        {"problem": QUESTION, "solution": WORKING, "answer": 1200},
    ],
)
def test_every_form_gives_the_same_chain_and_a_direct_prompt_without_the_cue(tmp_path, row):
    [chain] = chains(write(tmp_path / "rows.jsonl", [row]))
    assert (chain["question"], chain["answer"]) == (QUESTION, "1200")
    assert chain["steps"] == ["She has 600 * 2 = 1,200.", "That is all."]
    assert format_cot(chain)["prompt"] == WRAPPED
    for style in ("alpaca", "chat"):
        assert "step by step" not in str(format_direct(chain, style=style))


def test_real_samples_give_the_answers_that_their_files_state(real_data):
    for name in ("metamathqa/test_200_first27.jsonl", "metamathqa/smoke_test.jsonl"):
        for row in read(real_data / name):
            problem = read_solution(texts_of({"query": row["prompt"], "response": row["full_response"]}))
            assert problem.answer == row["answer"]
            assert not any("####" in step or "The answer is" in step for step in problem.steps)


def test_the_wrapped_test_file_holds_gsm8k_and_the_overlap_shows_it(real_data):
    data = build_math(str(real_data / "gsm8k/test.jsonl"), str(real_data / "pissa_metamath_test/test.json"))
    train, test = data.splits["train"], data.splits["test"]
    assert test["in_train"].to_pylist() == [False] * 5000 + [True] * 1319
    assert test["answer"].to_pylist()[5000:] == train["answer"].to_pylist()
    assert not any("### " in question for question in test["question"].to_pylist())


def test_overlap_counts_respelt_and_rephrased_questions_within_the_limit(tmp_path):
    rows = [
        sum_row(0) | {"question": sum_row(0)["question"].upper().replace(" ", "  ")},
        sum_row(9) | {"original_question": sum_row(2)["question"]},
        sum_row(3),
    ]
    write_sums(tmp_path / "test.jsonl", range(4))
    words = ["data", "math", "--train", write(tmp_path / "train.jsonl", rows), "--test", tmp_path, "--limit", 2]
    outcome = cli(*words, "--out", tmp_path / "out", "--json")
    assert "2 of 4 test questions also occur in training (test rows 1, 3)" in outcome.err
    described = json.loads(outcome.out)
    assert (described["counts"]["test_questions_also_in_train"], described["splits"]["train"]) == (2, 2)
    saved = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert list(saved["test"]["in_train"]) == [True, False, True, False]
    assert "another dataset" in refusal(*words[:-1], 3, "--out", tmp_path / "out")


def test_a_rare_training_row_without_an_answer_is_left_out_and_named(tmp_path):
    write_sums(tmp_path / "test.jsonl", [200])
    rows = [*map(sum_row, range(100)), {"question": "q", "answer": "It is hard.\nThe answer is: "}]
    words = ["data", "math", "--out", tmp_path / "out", "--train", tmp_path, "--test", tmp_path]
    write(tmp_path / "train.jsonl", rows[90:])
    assert "line 11 has no final answer (1 of 11 rows" in refusal(*words)
    write(tmp_path / "train.jsonl", rows)
    assert "train.jsonl, line 101" in cli(*words).err


def test_the_alpaca_repo_is_read_from_its_metamath_folder(tmp_path, monkeypatch):
    for split in ("train", "test"):
        write(tmp_path / f"metamath/{split}.json", [{"instruction": WRAPPED, "output": f"The answer is: {split}"}])
    stock = datasets.load_dataset

    def from_the_folder(name, **options):
        assert name == "fxmeng/pissa-dataset"
        return stock(str(tmp_path), cache_dir=str(tmp_path / ".cache"), **options)

    monkeypatch.setattr(datasets, "load_dataset", from_the_folder)
    for source in ("fxmeng/pissa-dataset", str(tmp_path)):
        splits = build_math(source, source).splits
        assert [table["answer"][0].as_py() for table in splits.values()] == ["train", "test"]


@given(st.lists(st.sampled_from(["The answer is: ", "####", "\\boxed{", "}", "\n", "7", "<<", "=", ">>", " so ", "."])))
def test_no_solution_leaves_a_marker_or_a_blank_among_the_steps(pieces):
    problem = read_solution(texts_of({"query": "q", "response": "".join(pieces)}))
    assert all(step == step.strip() != "" and "The answer is:" not in step for step in problem.steps)
    assert problem.answer is None or problem.answer == " ".join(problem.answer.split()) != ""


def test_gold_answers_keep_their_units_and_unmatchable_ones_are_left_out(tmp_path):
    golds = ["9 * 2\n#### 18 eggs", "18 dollars", "9 * 2 = 18. The answer is 18.", "#### 3 and a half"]
    path = tmp_path / "rows.json"
    path.write_text(json.dumps([{"question": "q", "answer": gold} for gold in golds]))
    data = build_math(str(path), str(path))
    assert data.splits["test"]["answer"].to_pylist() == ["18 eggs", "18 dollars", "18"]
    assert data.left_out[0].ending == "3 and a half"
    assert read_solution(texts_of({"question": "q", "answer": "N/A"})).answer is None
