from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from hf_cot import HfCotError
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition
from hf_cot.tasks.composition.graph import ID, MIXED, OOD, hold_out, random_graph
from hf_cot.tasks.composition.paths import PathSampler

SETTINGS = st.builds(
    CompositionSettings,
    entities=st.integers(15, 30),
    relations=st.integers(5, 8),
    out_degree=st.integers(4, 5),
    ood_fraction=st.sampled_from([0.25, 0.35]),
    ratio=st.sampled_from([(0.5,), (1.5,)]),
    hops=st.sampled_from([(2,), (3,), (2, 3)]),
    test_hops=st.sampled_from([(), (2, 3)]),
    split_by=st.sampled_from(["fact", "pair", "relation"]),
    seed=st.integers(0, 1000),
)
TESTS = ("test_id", "test_ood", "test_mixed")


def splits_of(settings):
    try:
        return {name: table.to_pylist() for name, table in build_composition(settings).splits.items()}
    except HfCotError:
        assume(False)


def units(row, split_by):
    """What can be held out of a chain."""
    if split_by == "fact":
        return set(zip(row["entities"], row["relations"], strict=False))
    return set(pairwise(row["relations"]) if split_by == "pair" else row["relations"])


def test_the_default_is_the_papers_dataset():
    data = build_composition(CompositionSettings())
    assert Counter(map(len, data.splits["train"]["relations"].to_pylist())) == {1: 40_000, 2: 273_600}
    assert data.sizes["atomic_ood"] == 2000
    assert data.sizes["test_id"] == 3000


@given(SETTINGS)
def test_every_chain_is_true_in_the_graph(settings):
    splits = splits_of(settings)
    facts = {tuple(row["question"].split()): row["answer"] for row in splits["train"] if not row["steps"]}
    assert set(Counter(head for head, _ in facts).values()) == {settings.out_degree}
    for rows in splits.values():
        for row in rows:
            path, *relations = row["question"].split()
            path = [path]
            for relation in relations:
                path.append(facts[path[-1], relation])
            assert (path, relations) == (row["entities"], row["relations"])
            assert path[1:] == [*row["steps"], row["answer"]]
            assert len(relations) == 1 or path[0] != path[-1]


@given(SETTINGS)
def test_no_question_repeats_and_no_test_question_is_trained_on(settings):
    splits = splits_of(settings)
    questions = [row["question"] for name in ("train", *TESTS) for row in splits.get(name, [])]
    assert len(set(questions)) == len(questions)
    assert all(row in splits["train"] and row["steps"] for row in splits["train_sample"])


@given(SETTINGS)
def test_nothing_held_out_is_in_a_training_chain(settings):
    splits, by = splits_of(settings), settings.split_by
    trained = set().union(*(units(row, by) for row in splits["train"] if row["steps"]))
    held_out = set().union(*(units(row, by) for row in splits["test_ood"] + splits.get("atomic_ood", [])))
    assert held_out
    assert not trained & held_out
    assert not any(units(row, by) & held_out for row in splits["test_id"])
    assert not any(units(row, by) <= trained for row in splits.get("test_mixed", []))
    assert ("atomic_ood" in splits) == (by != "pair")


@given(SETTINGS)
def test_lambda_counts_chains_per_id_fact_for_each_hop_count(settings):
    splits = splits_of(settings)
    counts = Counter(len(row["relations"]) for row in splits["train"] if row["steps"])
    assert counts == dict.fromkeys(settings.hops, round(settings.ratio[0] * len(splits["atomic_id"])))
    assert {len(row["relations"]) for row in splits["test_ood"]} == set(settings.test_hops or settings.hops)


@given(SETTINGS)
def test_another_lambda_or_hop_count_leaves_the_graph_and_the_tests(settings):
    settings = replace(settings, test_hops=(2, 3))
    first, second = splits_of(settings), splits_of(replace(settings, ratio=(0.2,), hops=(4,)))
    for name in (*TESTS, "atomic_id", "atomic_ood"):
        assert first.get(name) == second.get(name)


@pytest.mark.parametrize("kind", [ID, OOD, MIXED])
def test_paths_are_counted_and_drawn_as_listing_them_would(kind):
    rng = np.random.default_rng(0)
    graph = random_graph(10, 4, 3, rng)
    held_out = hold_out(graph, "fact", 0.45, rng)
    paths = [(fact,) for fact in range(len(graph))]
    for _ in range(2):
        paths = [(*path, fact) for path in paths for fact in np.flatnonzero(graph.heads == graph.tails[path[-1]])]
    marks = {ID: {False}, OOD: {True}, MIXED: {False, True}}[kind]
    paths = [path for path in paths if set(held_out.facts[list(path)]) == marks]
    sampler = PathSampler(held_out, 3, kind)
    drawn = Counter(map(tuple, sampler._draw(20_000, rng)))
    assert sampler.count == len(paths)
    assert set(drawn) == set(paths)
    assert chisquare(list(drawn.values())).pvalue > 0.001


def test_long_chains_are_sampled_where_listing_them_is_impossible():
    data = build_composition(CompositionSettings(entities=300, ratio=(1.0,), hops=(12,), ood_fraction=0.2))
    assert data.sizes["train"] == 6000 + 4800
    assert data.sizes["test_ood"] == 3000
