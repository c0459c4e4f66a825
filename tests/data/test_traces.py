"""Importing traces: their sentences, and where their thinking ends."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.core.traces import chain_text, trace_steps
from hf_cot.data.folder import read_dataset
from hf_cot.tasks.text.answers import lines_of
from tests.support import cli, read
from tests.thinking import first, traces_in


def test_a_trace_is_cut_into_sentences_and_knows_where_its_thinking_ends(tmp_path):
    row = first(read_dataset(traces_in(tmp_path)))
    thought = ["Dr. Osei has 17.5. ", "So:\n\\[\n  x = 3\n\\]\n\n", "He adds 1 + 1 = 2. ", "Good."]
    assert (row["steps"], row["thinking_steps"]) == ([*thought, "We add.\n\n", "It gives \\boxed{2}."], 4)


TEXTS = st.lists(st.sampled_from(["So", "a.", "B?", " ", "  ", "\n", "\n\n", "\t", "$", "```", "1.", ":"])).map("".join)


@given(TEXTS.filter(str.strip), TEXTS)
def test_the_steps_of_any_trace_join_to_its_thinking_and_its_reply(thought, reply):
    steps, count = trace_steps(f"<think>\n{thought}\n</think>\n{reply}", lines_of(f"{thought}\n{reply}"))
    assert (chain_text(steps[:count]).strip(), chain_text(steps[count:]).strip()) == (thought.strip(), reply.strip())


@pytest.mark.parametrize("command", ["chains", "math"])
def test_the_real_traces_lose_only_their_tag_in_the_default_style(real_data, tmp_path, command):
    source = real_data / "r1_traces/llama-8b.jsonl"
    assert cli("data", command, "--train", source, "--test", source, "--out", tmp_path / "data").code == 0
    data = read_dataset(tmp_path / "data")
    for row, own in zip(read(source), data.splits["train"].to_pylist(), strict=True):
        whole = row["solution"].replace("\n</think>\n", "")
        assert data.task.write(own, "cot", data.style)[1] == f" {whole}\nThe answer is: {own['answer']}"
