import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot import HfCotError
from hf_cot.data.sources import read_source

ROWS = [{"question": 'Who, then; "he"?', "answer": "NA"}, {"question": "Two\nlines", "answer": "007"}]
COMMAS = 'question,answer\n"Who, then; ""he""?",NA\n"Two\nlines",007\n'
SEMICOLONS = 'question;answer\n"Who, then; ""he""?";NA\n"Two\nlines";007\n'


def rows_of(path):
    return [row for _, row in read_source(str(path), "train")]


@pytest.mark.parametrize(
    "text",
    [
        COMMAS,
        "\ufeff" + COMMAS.replace("\n", "\r\n"),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS,
        "Questions, May 2020;\n;\n" + SEMICOLONS + ";\n\n",
        "\nMy questions\n\n" + COMMAS.replace("NA\n", "NA\n\n,\n"),
        'question\tanswer\nWho, then; "he"?\tNA\n"Two\nlines"\t007',
    ],
    ids=range(7),
)
def test_tables_as_people_save_them_give_the_same_rows(tmp_path, text):
    (tmp_path / "train.csv").write_bytes(text.encode())
    assert rows_of(tmp_path) == ROWS


def test_a_skipped_title_is_reported(tmp_path, caplog):
    (tmp_path / "train.csv").write_text("My questions\n" + COMMAS)
    rows_of(tmp_path)
    assert "train.csv, line 1 is taken for a title" in caplog.text


CELLS = st.text('ab0é ,;\t|"\n', max_size=6).map(lambda text: f"x{text}")


@given(st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=6), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "rows.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("a", "b", "c"), *rows])
    assert rows_of(path) == [dict(zip("abc", row, strict=True)) for row in rows]


@given(st.binary(max_size=40) | st.text('a1,;\t"\n\r\0[]{}:').map(str.encode), st.sampled_from(["csv", "jsonl"]))
def test_any_bytes_give_rows_or_a_message(tmp_path_factory, content, suffix):
    path = tmp_path_factory.mktemp("bytes") / f"rows.{suffix}"
    path.write_bytes(content)
    try:
        rows_of(path)
    except HfCotError as error:
        message = str(error)
    else:
        return
    assert message.startswith(str(path))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("bad.csv", COMMAS + "a,b,c\n", "line 5 has 3 cells"),
        ("bad.csv", COMMAS + "Total\n", "line 5 has 1 cells"),
        ("bad.csv", COMMAS + '"open,1\nb,2\n', "line 5 has a quotation mark"),
        ("bad.csv", COMMAS + COMMAS, "line 5 repeats the header"),
        ("bad.csv", "answer,Answer\n1,2\n", "line 1 names the column 'answer' twice"),
        ("bad.csv", COMMAS + "a" * 2_000_001 + ",1\n", "line 5 has.*2,000,000"),
        ("bad.jsonl", json.dumps({"a": ["b" * 1_000_001] * 2}), "line 1 has 2,000,002 characters"),
        ("bad.jsonl", '{"a":' * 51 + "1" + "}" * 51, "line 1 is nested too deeply"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named_with_its_row_and_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content.encode("latin-1"))
    with pytest.raises(HfCotError, match=f"{name}, {cause}"):
        rows_of(tmp_path / name)


def test_a_real_table_is_read_as_pandas_reads_it(real_data):
    path = real_data / "hopping_too_late" / "llama3-8b_two_hop_correct.csv"
    assert rows_of(path) == pd.read_csv(path, dtype=str, keep_default_na=False).to_dict("records")
