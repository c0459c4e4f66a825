"""Both builders read the same files and columns, and drop nothing that a question needs."""

import gzip
import json
import lzma
from datetime import date

import pandas as pd
import pytest

from hf_cot import HfCotError
from hf_cot.tasks.math import Math
from hf_cot.tasks.math.builder import build_math
from hf_cot.tasks.shared.saved_outputs import read_outputs
from hf_cot.tasks.text.builder import build_chains
from hf_cot.tasks.text.settings import ChainsSettings
from tests.support import cli, refusal, texts_of

ROWS = [
    {"question": f"Zoë’s café sells {n}, then 1. How many?", "solution": f"Add: {n} + 1.", "answer": str(n + 1)}  # noqa: RUF001
    for n in range(12)
]
CHAINS = [(row["question"], [row["solution"]], row["answer"]) for row in ROWS]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.fixture(params=["math", "chains"])
def build(request, tmp_path):
    """Builds from a file or from rows, which are the test source too."""

    def dataset(source, ignored=()):
        if isinstance(source, list):
            (tmp_path / "rows.json").write_text(json.dumps(source))
            source = tmp_path / "rows.json"
        if request.param == "math":
            return build_math(str(source), str(source), ignored=ignored)
        return build_chains(ChainsSettings(str(source), (str(source),), ignore_column=ignored))

    return dataset


def chains(data):
    return [(row["question"], row["steps"], row["answer"]) for row in data.splits["train"].to_pylist()]


SAVERS = {
    "rows.xlsx": lambda path: pd.DataFrame(ROWS).astype({"answer": int}).to_excel(path, index=False, startrow=2),
    "windows.csv": lambda path: pd.DataFrame(ROWS).to_csv(path, encoding="cp1252", lineterminator="\r\n"),
    "unicode.txt": lambda path: pd.DataFrame(ROWS).to_csv(path, sep="\t", encoding="utf-16", index=False),
    "rows.tsv.bz2": lambda path: pd.DataFrame(ROWS).to_csv(path, sep="\t", index=False),
    "rows.jsonl.gz": lambda path: path.write_bytes(gzip.compress(LINES.encode())),
    "rows.jsonl.xz": lambda path: path.write_bytes(lzma.compress(LINES.encode("utf-16"))),
    "late.jsonl": lambda path: path.write_bytes((" " * 1_100_000 + "\n" + LINES).encode("cp1252")),
    "nested.json": lambda path: path.write_text(json.dumps({"canary": "Do not train.", "examples": ROWS}, indent=1)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_ordinary_files_give_the_same_rows_to_every_reader(tmp_path, build, name):
    SAVERS[name](tmp_path / name)
    assert chains(build(tmp_path / name)) == CHAINS
    saved = read_outputs(str(tmp_path / name), Math(), "solution").rows
    assert [(row.question, [row.output], row.gold) for row in saved] == CHAINS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("russian.csv", "question,answer\nСколько будет дважды два?,4\n".encode("cp1251"), "Save it as UTF-8"),  # noqa: RUF001
        ("mixed.jsonl", LINES.encode() + LINES.encode("cp1252"), "Save it as UTF-8"),
        ("cut.jsonl.gz", gzip.compress(LINES.encode())[:-20], "cannot be read"),
        ("text.xlsx", LINES.encode(), "not a readable workbook"),
        ("twice.jsonl", b'{"question": "q", "answer": 1, "answer": 2}', "line 1 has the key 'answer' twice"),
    ],
    ids=range(5),
)
def test_a_file_that_would_be_misread_is_refused(tmp_path, build, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(HfCotError, match=cause):
        build(tmp_path / name)


def test_a_workbook_gives_each_split_its_sheet_and_names_the_dates_that_it_made(tmp_path, build):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame(ROWS[9:]).to_excel(book, sheet_name="Test", index=False)
        rows = [*ROWS[:9], ROWS[0] | {"answer": date(2026, 3, 4)}]
        pd.DataFrame(rows).to_excel(book, sheet_name="Train", index=False)
    data = build(tmp_path / "book.xlsx")
    assert data.sizes == {"train": 9, "test": 3}
    assert [(row.place[-7:], "damaged" in row.reason) for row in data.left_out] == [("line 11", True)]


@pytest.mark.parametrize(
    "choices",
    [
        {"option_a": "x", "option_b": "y"},
        {"opa": "x", "opb": "y"},
        {"Choice 1": "x", "Choice 2": "y", "Choice 3": None},
        {"answerA": "x", "answerB": "y"},
        {"ending0": "x", "ending1": "y"},
        {"choices": [{"label": "A", "text": "x"}, {"label": "B", "text": "y"}]},
    ],
)
def test_choices_in_any_layout_join_the_question(choices):
    assert texts_of({"question": "Which?", "answer": "B"} | choices).question == "Which?\n(A) x\n(B) y"


@pytest.mark.parametrize("column", ["context", "Body", "passage"])
def test_a_short_context_joins_its_question_even_in_the_last_row_alone(build, column):
    last = chains(build([*ROWS * 90, ROWS[5] | {column: "5"}]))[-1]
    assert last[0].split() == ["5", *ROWS[5]["question"].split()]


@pytest.mark.parametrize(
    ("rows", "column"),
    [
        ([row | {"vignette": "Ann has 3 pens."} for row in ROWS], "vignette"),
        ([*ROWS * 90, ROWS[0] | {"given": "x = 3"}], "given"),
        ([row | {"meta": {"context": "pens"}} for row in ROWS], "meta.context"),
        ([row | {"image": "1.png"} for row in ROWS], "image"),
        ([row | {"question": "Add one.", "number": n} for n, row in enumerate(ROWS)], "number"),
        ([row | {"answer": "A", "first": "tin"} for row in ROWS], "first"),
        ([row | {"question": "Solve it.", "equation": f"x - 1 = {n}"} for n, row in enumerate(ROWS)], "equation"),
        ([row | {"source": f"Ann has {n} pens."} for n, row in enumerate(ROWS)], "source"),
    ],
    ids=range(8),
)
def test_a_column_that_the_questions_may_need_stops_the_command_until_it_is_ignored(build, rows, column):
    with pytest.raises(HfCotError, match=f"has `{column}`, which the questions may need"):
        build(rows)
    assert [chain[0] for chain in chains(build(rows, (column,)))] == [row["question"] for row in rows]


def test_columns_about_a_row_stop_nothing(build):
    about = {
        "ID": "chal-1",
        "Equation": "( 3.0 + 1.0 )",
        "speciality": "Internal Medicine",
        "meta": {"by": "A. N. Other"},
    }
    rows = [row | about | {"prompt": f"Solve this with care. {row['question']}"} for row in ROWS]
    data = build(rows)
    assert chains(data) == CHAINS
    assert "Not read: ID, Equation, speciality, meta.by, prompt." in data.notes[0]


def test_published_layouts_are_read(build):
    thought = "<|begin_of_thought|>\n\n{solution}\n\n<|end_of_thought|>\n\n"
    thought += "<|begin_of_solution|>\n\nThe answer is: {answer}\n\n<|end_of_solution|>"
    layouts = [
        lambda row: row | {"solution": f"<reasoning>\n{row['solution']}\n</reasoning>"},
        lambda row: {"question": row["question"], "solution": [row["solution"]], "final_answer": [row["answer"]]},
        lambda row: {"question": row["question"], "solution": row["solution"], "final_answer": str([row["answer"]])},
        lambda row: {
            "prompt": [{"role": "user", "content": row["question"]}],
            "reward_model": {"style": "rule", "ground_truth": row["answer"]},
            "extra_info": {"question": row["question"], "answer": row["solution"]},
        },
        lambda row: {
            "system": "Think hard about each of the questions.",
            "conversations": [
                {"from": "user", "value": row["question"]},
                {"from": "assistant", "value": thought.format(**row)},
            ],
        },
    ]
    for layout in layouts:
        assert chains(build(list(map(layout, ROWS)))) == CHAINS


def test_text_that_spells_a_list_or_an_object_stays_text(tmp_path):
    rows = [{"question": f"f({n})?", "steps": '{"x": 1}', "answer": str(["a"] * n)} for n in (1, 2)]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    data = build_chains(ChainsSettings(str(path), (str(path),)))
    assert chains(data) == [(row["question"], [row["steps"]], row["answer"]) for row in rows]


def test_a_set_of_bare_answers_is_read_unless_a_column_may_hold_its_steps(build):
    rows = [{"input": row["question"], "target": row["answer"]} for row in ROWS]
    assert build(rows).counts["train_rows_without_steps"] == len(ROWS)
    with pytest.raises(HfCotError, match="`Equation` is not read"):
        build([row | {"Equation": "1 + 1"} for row in rows])


def test_cot_is_not_trained_on_bare_answers(tmp_path, text_model):
    (path := tmp_path / "rows.json").write_text(json.dumps([row | {"solution": ""} for row in ROWS]))
    assert cli("data", "chains", "--train", path, "--out", tmp_path / "data").code == 0
    flags = "--dataset_name", tmp_path / "data", "--model_name_or_path", text_model, "--output_dir", tmp_path / "run"
    assert "would learn only answers" in refusal("train", *flags)


def test_a_named_column_may_be_a_path(tmp_path):
    rows = [{"doc": row | {"level": n % 2}, "resps": [[row["solution"]]]} for n, row in enumerate(ROWS)]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    columns = {"question_column": ("doc.question",), "steps_column": ("resps.0",), "answer_column": "doc.answer"}
    data = build_chains(ChainsSettings(str(path), (str(path),), ("doc.level=1",), **columns))
    assert chains(data) == CHAINS[::2]
    assert [row.gold for row in read_outputs(str(path), Math(), "resps.0.0", "doc.answer").rows] == [
        c[2] for c in CHAINS
    ]


@pytest.mark.parametrize("steps", ["It is 9.\n### Instruction: check it", "Answer: 45\nQuestion: And then?\nAdd 1."])
def test_every_row_that_is_kept_scores_as_right_in_its_own_words(build, steps):
    data = build([*ROWS, ROWS[0] | {"solution": steps}])
    task = data.task
    for table in data.splits.values():
        for row in table.to_pylist():
            assert task.is_right(task.read(task.write(row, "cot", "alpaca")[1], "alpaca").answer, row)
    assert sum(data.sizes.values()) + data.counts["rows_whose_own_chain_scores_as_wrong"] == 26


def test_paraphrases_stay_on_one_side_of_a_drawn_split(tmp_path):
    forms = ["{}", "Put otherwise: {}", "Again: {}"]
    rows = [
        row | {"question": form.format(row["question"]), "original_question": row["question"] if index else None}
        for index, form in enumerate(forms)
        for row in ROWS
    ]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    data = build_chains(ChainsSettings(str(path), test_fraction=0.25))
    train, test = (set(table["answer"].to_pylist()) for table in data.splits.values())
    assert (len(train), len(test), train & test) == (9, 3, set())
    assert data.splits["train"]["original_question"].null_count == 9


def test_a_model_s_attempt_gives_no_gold_answers_beside_the_real_solution(tmp_path):
    rows = [{"question": row["question"], "solution": row["answer"], "attempt": "So.\nAnswer: 0"} for row in ROWS]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    with pytest.raises(HfCotError, match="`solution` is not read"):
        build_chains(ChainsSettings(str(path), steps_column=("attempt",)))
    (real := tmp_path / "real.json").write_text(json.dumps(ROWS))
    data = build_chains(ChainsSettings(str(path), (str(real),), steps_column=("attempt",)))
    assert data.splits["test"]["answer"].to_pylist() == [row["answer"] for row in ROWS]


def test_facts_with_spaces_for_tabs_are_refused_by_line(tmp_path):
    (tmp_path / "facts.tsv").write_text("a r b\nb r c\n" + "".join(f"e{n}\tr\te{n + 1}\n" for n in range(9)))
    assert "facts.tsv, line 1" in refusal(
        "data", "composition", "--triples", tmp_path / "facts.tsv", "--out", tmp_path / "a"
    )


def test_a_flag_that_takes_one_value_is_refused_twice(tmp_path):
    assert "--train is given 2 times" in refusal("data", "chains", "--train", "a", "--train=b", "--out", tmp_path)


def test_competition_files_are_maths(real_data):
    for name, rows in (("aime24", 30), ("olympiadbench_first40", 40)):
        path = str(real_data / f"competitions/{name}.jsonl")
        data = build_chains(ChainsSettings(path, (path,)))
        assert (data.task.name, data.sizes["test"]) == ("math", rows)
