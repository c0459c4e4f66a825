"""Files as people, pandas and spreadsheets save them are read rightly, or refused by their cause."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.data.cells import unpacked
from hf_cot.tasks.math.answers import final_answer, is_plain_working
from hf_cot.tasks.math.rows import read_solution
from hf_cot.tasks.twohop.queries import read_queries
from tests.support import cli, refusal, texts_of

ROWS = [{"question": f"What is {n} + 1?", "solution": f"{n} + 1 = {n + 1}", "answer": str(n + 1)} for n in range(6)]


@pytest.fixture(params=["math", "chains", "score"])
def reader(request, tmp_path):
    """The words of a command that reads a table of maths."""

    def words(rows, **options):
        path = tmp_path / "rows.csv"
        pd.DataFrame(rows).to_csv(path, **{"index": False} | options)
        if request.param == "score":
            return ["score", path, "--output-column", "solution", "--json"]
        return ["data", request.param, "--train", path, "--test", path, "--out", tmp_path / "out", "--json"]

    return words


@pytest.mark.parametrize("answer", ["0,125", "1,250", "1.250", "1.234,5 €"])
def test_a_number_that_a_semicolon_table_may_spell_otherwise_is_refused(reader, answer):
    message = refusal(*reader([*ROWS, ROWS[0] | {"answer": answer}], sep=";"))
    assert "line 8" in message
    assert "decimal comma" in message


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("0,125", "decimal commas"),
        ("12,5", "decimal commas"),
        ("unsolved", "bare words"),
    ],
)
def test_data_warns_wherever_score_does(reader, answer, cause):
    warnings = cli(*reader([*ROWS, ROWS[0] | {"answer": answer}])).err
    assert [line for line in warnings.splitlines() if cause in line and repr(answer) in line and "line 8" in line]


def test_answers_that_mark_a_missing_value_are_left_out_and_counted(reader):
    marks = ["notfound", "proof", "N/A", "#DIV/0!", "#WERT!", "Err:502", "?"]
    spoilt = [*(ROWS[0] | {"answer": mark} for mark in marks), ROWS[0] | {"solution": "#NAME?"}]
    result = json.loads(cli(*reader([*ROWS, *spoilt])).out)
    if "splits" in result:
        assert (result["task"], result["splits"], result["counts"]["rows_left_out"]) == (
            "math",
            {"train": 6, "test": 6},
            16,
        )
    else:
        assert (result["n"], result["flexible"], result["left_out"]) == (6, 1, 8)


def test_answers_that_a_spreadsheet_damaged_are_named_and_left_out(reader):
    damaged = ["(7)", "7-", "3/4/2026", "02-Jan", "1.23457E+14", "($1,200.00)"]
    outcome = cli(*reader([*ROWS, *(ROWS[0] | {"answer": answer} for answer in damaged)]))
    result = json.loads(outcome.out)
    assert result.get("n", result.get("splits", {}).get("test")) == 6
    assert "damaged" in outcome.err
    assert "line 8" in outcome.err


def test_a_table_that_pandas_saved_twice_is_read(reader):
    rows = [{"Unnamed: 0": number, "Unnamed: 0.1": number} | row for number, row in enumerate(ROWS)]
    result = json.loads(cli(*reader(rows, index=True)).out)
    assert result.get("n", result.get("splits", {}).get("test")) == 6


PIECES = ["\n", "7", " ", "?", "Q:", "User:", "answer is ", "\\boxed{3}", "The answer is:", "####", "</think>", "**"]


@given(st.lists(st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=8).map("".join), min_size=10))
def test_working_that_is_called_plain_never_changes_the_answer(workings):
    assert {final_answer(f" {text}\nThe answer is: 5") for text in filter(is_plain_working, [*workings, ""])} == {"5"}


@given(st.lists(st.text("ab '\"\\,]}\né", max_size=30), min_size=1, max_size=8))
def test_a_list_is_read_back_from_any_notation(items):
    messages = [{"content": item} for item in items]
    for text in (str(items), json.dumps(items), str(np.array(items, dtype=object)), str(list(np.array(items)))):
        assert unpacked(text) == items
    assert unpacked(str(np.array(messages))) == messages


def test_aliases_that_pandas_wrote_from_parquet_stay_apart(tmp_path):
    row = {"e1_label": "Ann", "e2_label": "London", "e3_label": "United Kingdom", "e2_aliases": []}
    row |= {"r1_template": "the home of {}", "r2_template": "the country of {}", "e3_aliases": ["UK", "Britain"]}
    pd.DataFrame([row]).to_parquet(tmp_path / "rows.parquet")
    pd.read_parquet(tmp_path / "rows.parquet").to_csv(tmp_path / "rows.csv")
    assert read_queries(str(tmp_path / "rows.csv"))[0][0].answer_aliases == ("UK", "Britain")


def test_beside_an_answer_a_bare_sum_is_the_working():
    assert read_solution(texts_of(ROWS[2]))[:2] == (["2 + 1 = 3"], "3")


def test_a_row_of_totals_is_no_problem(reader):
    outcome = cli(*reader([*ROWS, {"question": "Total", "solution": "", "answer": "21"}]))
    assert "row of totals" in outcome.err
    assert outcome.code or json.loads(outcome.out)["splits"] == {"train": 6, "test": 6}
