"""The paper's datasets on a user's graph, where questions may have several answers and chains may be few."""

import math
from dataclasses import replace
from itertools import groupby

import numpy as np

from hf_cot.core.errors import HfCotError, require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.misread import with_misread_counted
from hf_cot.data.shortcuts import shortcut_scores
from hf_cot.tasks.composition import LAST_RELATION
from hf_cot.tasks.composition.builder import chains_on_graph, held_out_of, id_tests, stream
from hf_cot.tasks.composition.graph import OOD, Graph
from hf_cot.tasks.composition.paths import PathSampler
from hf_cot.tasks.composition.settings import MAX_FACTS, MAX_RELATIONS, PAPER_RATIO, CompositionSettings
from hf_cot.tasks.composition.triples import Triple, read_triples

OOD_FRACTIONS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3)
# The 95% interval of an accuracy on this many rows is at most 0.11 wide.
WANTED_OOD_ROWS = 300


def _one_tail_each(triples: list[Triple], multi_tail: str | None, rng: np.random.Generator) -> tuple[list[Triple], int]:
    """The facts, and how many (head, relation) pairs had several tails."""
    groups = [list(group) for _, group in groupby(triples, key=lambda triple: triple[:2])]
    picks = rng.integers(np.array([len(group) for group in groups]))
    facts = [group[pick] for group, pick in zip(groups, picks, strict=True) if multi_tail != "drop" or len(group) == 1]
    return facts, sum(len(group) > 1 for group in groups)


def _graph(source: str, facts: list[Triple]) -> Graph:
    require(facts, f"Every (head, relation) pair in {source} has several tails. Use --multi-tail keep-one.")
    heads, relations, tails = zip(*facts, strict=True)
    entity_names, relation_names = sorted({*heads, *tails}), sorted(set(relations))
    for size, limit, what in (
        (len(facts), MAX_FACTS, "facts"),
        (len(relation_names), MAX_RELATIONS, "relations"),
    ):
        require(size <= limit, f"{source} has {size:,} {what}, past the limit of {limit:,}. Use a part of the graph.")
    require(
        not set(heads).isdisjoint(tails),
        f"No tail in {source} is the head of another fact, so it has no chains. Check that the columns are in the "
        "order head, relation, tail.",
    )

    def indices(names: tuple[str, ...], known: list[str]) -> np.ndarray:
        position = {name: index for index, name in enumerate(known)}
        return np.array([position[name] for name in names], dtype=np.int32)

    arrays = indices(heads, entity_names), indices(relations, relation_names), indices(tails, entity_names)
    return Graph(entity_names, relation_names, *arrays)


def _ood_fraction(graph: Graph, settings: CompositionSettings) -> float:
    """The smallest share that gives enough OOD chains of two hops, so that the trained hop counts do not move it."""
    found = {}
    for fraction in OOD_FRACTIONS:
        try:
            held_out = held_out_of(graph, replace(settings, ood_fraction=fraction))
        except HfCotError:  # this share rounds to nothing
            continue
        found[fraction] = len(PathSampler(held_out, 2, OOD).sample(WANTED_OOD_ROWS, stream(settings, "test_ood", 2)))
        if found[fraction] == WANTED_OOD_ROWS:
            break
    return max(found, key=found.__getitem__) if any(found.values()) else OOD_FRACTIONS[-1]


def _ratios(graph: Graph, settings: CompositionSettings) -> tuple[float, ...]:
    """For each hop count the paper's λ, or as much of it as the graph has beside its tests."""
    held_out = held_out_of(graph, settings)
    id_facts = int((~held_out.facts).sum())
    wanted = round(PAPER_RATIO * id_facts)
    ratios = []
    for hops in settings.hops:
        sampler, test = id_tests(settings, held_out, hops)
        size = min(wanted, settings.most_chains(hops))
        supply = len(sampler.sample(size, stream(settings, "train", hops), exclude=test))
        require(supply, f"Beside its tests the graph has no ID chain of {hops} hops to train on. Use a denser graph.")
        scale = 10 ** (2 - math.floor(math.log10(supply / id_facts)))  # three figures, rounded down
        ratios.append(PAPER_RATIO if supply == wanted else supply * scale // id_facts / scale)
    return tuple(ratios)


def build_own_graph(settings: CompositionSettings) -> ChainDataset:
    """The graph decides `ood_fraction` and `ratio` if they are not set."""
    source, multi_tail = str(settings.triples), settings.multi_tail
    triples, rows = read_triples(source)
    facts, several = _one_tail_each(triples, multi_tail, stream(settings, "graph"))
    graph = _graph(source, facts)
    counts = {
        "triples_read": rows,
        "repeated_triples": rows - len(triples),
        "pairs_with_several_tails": several,
        "triples_dropped_for_several_tails": len(triples) - len(facts),
        "facts": len(facts),
        "entities": len(graph.entity_names),
        "relations": len(graph.relation_names),
    }
    notes = []
    if several:
        action = "Dropping those pairs" if multi_tail == "drop" else "Keeping one tail for each"
        notes.append(
            f"{several:,} (head, relation) pairs have several tails. {action} dropped {len(triples) - len(facts):,} "
            f"of {len(triples):,} triples, so that every question has one answer."
        )
    if settings.ood_fraction is None:
        settings = replace(settings, ood_fraction=_ood_fraction(graph, settings))
        notes.append(f"Chosen for this graph: --ood-fraction {settings.ood_fraction:g}.")
    if not settings.ratio:
        settings = replace(settings, ratio=_ratios(graph, settings))
        notes.append(f"Chosen for this graph: {' '.join(f'--ratio {ratio:g}' for ratio in settings.ratio)}.")
    data = chains_on_graph(graph, settings)
    scores = shortcut_scores(data)
    sizes = {split: len(table) for split, table in data.evaluation_splits.items() if split.startswith("test")}
    guessable = {split: round(scores[split][LAST_RELATION] * size) for split, size in sizes.items()}
    counts |= {f"{split}_guessable_from_last_relation": count for split, count in guessable.items()}
    # Tails are uniform in a random graph. In a real one, a model can score well above chance without composing.
    shares = ", ".join(f"{count / sizes[split]:.2f} on {split}" for split, count in guessable.items())
    notes.append(f"Answering with the last relation's commonest tail scores {shares}.")
    return with_misread_counted(replace(data, counts=counts, notes=tuple(notes)))
