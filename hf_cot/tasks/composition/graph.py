"""A knowledge graph as arrays (D.1), and the three ways to hold part of it out."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from hf_cot.core.errors import require
from hf_cot.core.notices import progress_bar
from hf_cot.tasks.composition.settings import SplitBy

# What a path has met so far, as bits.
ID, OOD = 1, 2
MIXED = ID | OOD
MAX_PATHS_FOR_PAIRS = 2_000_000_000


@dataclass(frozen=True)
class Graph:
    """Fact i is (heads[i], relations[i], tails[i]). Facts are sorted by head, and no (head, relation) repeats."""

    entity_names: list[str]
    relation_names: list[str]
    heads: np.ndarray
    relations: np.ndarray
    tails: np.ndarray

    def __len__(self) -> int:
        return len(self.heads)

    @cached_property
    def out_degrees(self) -> np.ndarray:
        return np.bincount(self.heads, minlength=len(self.entity_names))

    def outgoing(self, entities: np.ndarray) -> np.ndarray:
        """(entities, their largest out-degree): the facts that start at each, padded with -1."""
        degrees = self.out_degrees[entities]
        slots = np.arange(max(1, degrees.max()))
        facts = np.searchsorted(self.heads, entities)[:, None] + slots
        return np.where(slots < degrees[:, None], facts, -1).astype(np.int32)


def random_graph(entities: int, relations: int, out_degree: int, rng: np.random.Generator) -> Graph:
    """Each entity gets `out_degree` distinct relations, each to a random entity."""
    chunk = max(1, 4_000_000 // relations)
    chosen = []
    with progress_bar("Drawing the graph", entities, "entity") as bar:
        for start in range(0, entities, chunk):
            draws = rng.random((min(chunk, entities - start), relations))
            chosen.append(np.sort(draws.argpartition(out_degree - 1)[:, :out_degree]))
            bar.update(len(draws))
    return Graph(
        entity_names=[f"e{index}" for index in range(entities)],
        relation_names=[f"r{index}" for index in range(relations)],
        heads=np.repeat(np.arange(entities, dtype=np.int32), out_degree),
        relations=np.concatenate(chosen).ravel().astype(np.int32),
        tails=rng.integers(entities, size=entities * out_degree, dtype=np.int32),
    )


@dataclass(frozen=True)
class HeldOut:
    """What no training chain contains: some facts or, when `pairs` is set, some adjacent relation pairs."""

    graph: Graph
    facts: np.ndarray
    """(facts,) booleans."""

    pairs: np.ndarray | None = None
    """(relations, relations) booleans."""

    def first_marks(self, facts: np.ndarray) -> np.ndarray:
        """ID or OOD for each fact that opens a path; neither when pairs are held out, as one fact is no pair."""
        if self.pairs is not None:
            return np.zeros(facts.shape, dtype=np.int8)
        return self.facts[facts].astype(np.int8) + ID

    def marks(self, previous: np.ndarray, facts: np.ndarray) -> np.ndarray:
        """ID or OOD for each step from a fact in `previous` to one in `facts`. The two broadcast."""
        if self.pairs is None:
            return self.first_marks(facts)
        return self.pairs[self.graph.relations[previous], self.graph.relations[facts]].astype(np.int8) + ID

    def fingerprint(self, seed: int) -> str:
        """Equal for two datasets only if neither trains on the other's tests, which the seed picks."""
        graph = self.graph
        digest = hashlib.sha256("\0".join([str(seed), *graph.entity_names, *graph.relation_names]).encode())
        held_out = np.flatnonzero(self.facts), np.flatnonzero([] if self.pairs is None else self.pairs)
        for array in (graph.heads, graph.relations, graph.tails, *held_out):
            digest.update(np.append(array.astype(np.int64), -1).astype("<i8").tobytes())
        return digest.hexdigest()[:16]


def _choose(candidates: np.ndarray, fraction: float, noun: str, rng: np.random.Generator) -> np.ndarray:
    """A mask that keeps `fraction` of the true entries of `candidates`."""
    indices = np.flatnonzero(candidates)
    count = round(fraction * len(indices))
    cause = f"--ood-fraction {fraction:g} of {len(indices):,} {noun}"
    require(count > 0, f"{cause} holds out nothing, so the OOD split would be empty. Raise it, or enlarge the graph.")
    require(count < len(indices), f"{cause} holds out all of them, so nothing is left to train on. Lower it.")
    mask = np.zeros(candidates.shape, dtype=bool)
    mask.flat[rng.permutation(indices)[:count]] = True
    return mask


def hold_out(graph: Graph, split_by: SplitBy, fraction: float, rng: np.random.Generator) -> HeldOut:
    """Hold out a share of the facts, or of the relations or adjacent relation pairs that occur in the graph."""
    if split_by == "fact":
        return HeldOut(graph, _choose(np.ones(len(graph), dtype=bool), fraction, "facts", rng))
    count = len(graph.relation_names)
    if split_by == "relation":
        used = np.bincount(graph.relations, minlength=count) > 0
        return HeldOut(graph, _choose(used, fraction, "relations", rng)[graph.relations])
    paths = int(graph.out_degrees[graph.tails].sum())
    require(
        paths <= MAX_PATHS_FOR_PAIRS,
        f"The graph has {paths:,} two-hop paths, past the limit of {MAX_PATHS_FOR_PAIRS:,} for --split-by pair. "
        "Split by fact or by relation, or use a graph with a lower out-degree.",
    )
    ones, shape = np.ones(len(graph), dtype=bool), (count, len(graph.entity_names))
    into, out_of = (csr_array((ones, (graph.relations, ends)), shape) for ends in (graph.tails, graph.heads))
    adjacent = (into @ out_of.T).toarray()
    return HeldOut(graph, np.zeros(len(graph), dtype=bool), _choose(adjacent, fraction, "relation pairs", rng))
