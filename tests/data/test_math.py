import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_cot import HfCotError
from hf_cot.data.math import build_math
from tests.support import sum_row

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
        (b'{"problem": "q", "answer": "#### 1"}', "needs one `question` column"),
        (LINES[0].encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
        (b"", "no rows"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_row_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.jsonl").write_bytes(content)
    with pytest.raises(HfCotError, match=f"bad.jsonl.*{cause}"):
        chains(tmp_path / "bad.jsonl")
