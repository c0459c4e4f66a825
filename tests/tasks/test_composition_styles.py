import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from hf_cot import format_cot, format_direct
from hf_cot.models.symbols import symbol_tokenizer
from hf_cot.tasks.composition import Composition, relation_symbols, symbol

TASK = Composition()
PIECES = ["a", "é", " ", "_", "▁", "%", "%20", ".", "\xa0", "<eos>", "<relation>", "Step 1: ", "The answer is:", '"']
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join).map(str.strip).filter(bool)


@given(st.sets(NAMES, min_size=1), st.sets(NAMES))
@example({"a", "a<relation>", "a a", "a▁a", "a%20a", "a_a"}, {"a", "a a"})
def test_no_two_names_share_a_token(entities, relations):
    tokens = [*map(symbol, entities), *relation_symbols(relations, entities)]
    assert " ".join(tokens).split() == tokens
    assert symbol_tokenizer(tokens)(" ".join(tokens)).input_ids == list(range(3, 3 + len(tokens)))


@given(st.lists(NAMES, min_size=2, max_size=5), st.sampled_from(TASK.styles), st.sampled_from(["cot", "direct"]))
def test_what_is_written_is_read_back(path, style, reasoning):
    row = {
        "question": " ".join(map(symbol, [path[0], *path[1:]])),
        "style": style,
        "entities": path,
        "relations": path[1:],
        "steps": path[1:-1],
        "answer": path[-1],
    }
    completion = TASK.write(row, reasoning, style)[1]
    assert TASK.read(completion, style) == (path[1:-1] if reasoning == "cot" else [], path[-1])
    assert not TASK.has_answered(completion)
    assert len(completion.encode() if style == "words" else completion.split()) < TASK.max_new_tokens(row)


@pytest.mark.parametrize("token", ["<pad>", "<unk>", "likes<relation>"])
def test_a_token_that_is_no_entity_never_passes_for_one(token):
    assert not TASK.is_right(TASK.read(token, "symbols").answer, {"answer": token})


def test_words_end_at_the_first_answer():
    output = " Step 1: St. John's\nThe answer is: Washington, D.C.\n"
    assert TASK.has_answered(output)
    assert TASK.read(output + "The answer is: Rome", "words") == (["St. John's"], "Washington, D.C.")
    assert TASK.read(" Step 1: Rome", "words").answer is None


def test_restated_chains_and_facts_are_written_alike():
    chain = {"task": "composition", "style": "symbols", "question": "e1 r1 r2", "steps": ["e2"], "answer": "e3"}
    fact = chain | {"question": "e2 r2", "steps": []}
    assert format_cot(chain, style="restated") == {"prompt": "e1 r1 r2", "completion": " e1 r1 e2 r2 e3"}
    assert format_cot(fact, style="restated") == {"prompt": "e2 r2", "completion": " e2 r2 e3"}
    assert format_direct(chain, style="restated") == format_direct(chain)
    assert TASK.verdicts("e1 r1 e2 r9 e3", chain, "cot", "restated") == {"chain": False, "copy": False}
    assert TASK.verdicts("e1 r1 e9 r2 e3", chain, "cot", "restated") == {"chain": False, "copy": True}


def test_words_are_the_documented_ones():
    row = {"entities": ["São Paulo"], "relations": ['a "b"', "c"], "steps": ["Brazil"], "answer": "Brasília"}
    assert "".join(TASK.write(row, "cot", "words")) == (
        'Question: Start at São Paulo and follow "a \\"b\\"", then "c". Where do you arrive?\n'
        "Answer: Step 1: Brazil\nThe answer is: Brasília"
    )
