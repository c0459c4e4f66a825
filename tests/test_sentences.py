import itertools
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_cot.core.sentences import sentences

# A bar marks each cut.
CUT = [
    "Dr. Osei paid 17.5 dollars.| Mrs. Li paid 3.| Who paid more?| He did!",
    "It costs $5.| The other costs $6.50.| So $11.50 in all.",
    "Let $x = 3. y$ be so.| Then \\(a. B\\) holds, and $ c. D $ too.| So $x=5.$| Next, stop.",
    "So,\nwe use:\n\\[\na = 1. B\n\n\\\\[2pt] c\n\\]\n|So it holds.\n\n|$$\nx. Y\n$$\n|Done.",
    "Thus \\begin{align*}a. B\\\\\n\\begin{cases}c\n\\end{cases}\n\\end{align*}\n|It is \\boxed{B. Zinc}.",
    "Run `a. B` first.\n|```python\nx = 1. Y\n\nprint(x)\n```\n|It prints 1.",
    "Steps:\n\n1. **Add.**| It is 4.\n|2. Carry.\n|   a. Write it.\n|### 3. Check\n|Step 4. Stop.",
    "J. K. Rowling met John F. Kennedy in the U.S. Senate.| Take point A.| Draw it.| Pick Option B.| Then stop.",
    "Use 5 lbs. of flour, e.g. Rye, etc.| See Fig. 3 at 5 p.m. today.| It is 6 p.m.| So go.",
    "So 5! = 120 and n! is even.| It is 5!| Count 1, 2, ... 9 and... wait...| No.",
    '"Why?" she asked.| "Because."| (It was late.)| x = 5.| y = 6.',
    "\n\nFirst.  \r\n\r\n|---\n\nSecond\n|6 -> 0110\n\n***\n",
    "先加。|再乘。",
    "An open \\( stays text.| So does $ this.| And `this.",
]
# The authors of the real traces also cut after a title, a list number, a factorial, and a line that leads on.
NO_END = re.compile(r"(?:\bDr\.|(?:^|\n) *\d+\.|[\d)]!|[:,]\**)\Z")
PIECES = [*".!?$`\n :*{}。", "\\(", "\\)", "\\[", "\\]", "$$", "```", "\\", "Dr", "A", "so", "17", ". ", "\\boxed{"]


@pytest.mark.parametrize("marked", CUT)
def test_text_is_cut_where_a_reader_would_cut_it(marked):
    assert sentences(marked.replace("|", "")) == marked.split("|")


@given(st.one_of(st.text(), st.lists(st.sampled_from(PIECES), max_size=40).map("".join)))
def test_the_parts_join_to_the_text_and_each_says_something(text):
    parts = sentences(text)
    assert "".join(parts) == text
    assert all(parts)
    assert len(parts) < 2 or all(any(map(str.isalnum, part)) for part in parts)


WHOLE = ["Dr. Osei", "17.5", "$a. B$", "\\(a? B\\)", "\\[\na.\nB\n\\]", "`a. B`", "$4.50", "e.g. Rome", "3! ways"]


@given(st.lists(st.tuples(st.sampled_from(WHOLE), st.sampled_from(".?!"), st.sampled_from([" ", "\n", "\n\n"]))))
def test_sentences_that_were_joined_come_apart_again(drawn):
    written = [f"We take {whole} here{stop}" for whole, stop, _ in drawn]
    text = "".join(sentence + gap for sentence, (*_, gap) in zip(written, drawn, strict=True))
    assert [part.strip() for part in sentences(text)] == written


@pytest.mark.parametrize("piece", ["\\( ", "\\[ ", "$a ", "\\$", "\\begin{cases}", "\\boxed{", ".", " ", "\n", "-\n"])
def test_a_long_run_of_openers_is_one_sentence(piece):
    text = "a" + piece * 20_000
    assert sentences(text) == [text]


def test_real_traces_are_cut_where_their_authors_cut_them_but_for_what_ends_no_sentence(real_data):
    theirs, missed = 0, []
    for line in (real_data / "r1_traces" / "llama-8b.jsonl").read_text().splitlines():
        row = json.loads(line)
        text, parts = row["solution"], sentences(row["solution"])
        assert "".join(parts) == text
        assert all(part.count("\\[") == part.count("\\]") and part.count("\\(") == part.count("\\)") for part in parts)
        ours, end = {len(text[:end].rstrip()) for end in itertools.accumulate(map(len, parts))}, 0
        for chunk in row["chunks"]:
            if (start := text.find(chunk["chunk"], end)) < 0:
                continue
            end, theirs = start + len(chunk["chunk"]), theirs + 1
            if end not in ours and not NO_END.search(chunk["chunk"]):
                missed.append(text[end - 30 : end] + "|" + text[end : end + 30])
    assert theirs > 2700
    assert len(missed) < 0.01 * theirs, missed
