"""The paper's controlled datasets (3.1, D.1, D.4): atomic facts, training chains, and ID and OOD tests."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import HfCotError, require
from hf_cot.core.notices import progress_bar
from hf_cot.data.chains import BATCH_ROWS, ChainDataset
from hf_cot.tasks.composition import Composition, relation_symbols, symbol
from hf_cot.tasks.composition.first_names import FIRST_NAMES, TIES
from hf_cot.tasks.composition.graph import ID, MIXED, OOD, Graph, HeldOut, hold_out, random_graph
from hf_cot.tasks.composition.paths import PathSampler
from hf_cot.tasks.composition.settings import PAPER_RATIO, CompositionSettings
from hf_cot.tasks.shared.facts import GRAPH_SCHEMA

TEST_ROWS = 3000
# On a small graph, test_id takes no more than this share of the ID chains, so that most are left for training.
TEST_ID_SHARE = 0.1
# Each purpose has a random stream of its own, so that changing one setting moves nothing else. Add only at the end.
_STREAMS = (
    "graph",
    "held_out",
    "test_id",
    "test_ood",
    "test_mixed",
    "train",
    "train_sample",
    "atomic_id",
    "atomic_ood",
)


def stream(settings: CompositionSettings, purpose: str, hops: int = 0) -> np.random.Generator:
    return np.random.default_rng([settings.seed, _STREAMS.index(purpose), hops])


def held_out_of(graph: Graph, settings: CompositionSettings) -> HeldOut:
    return hold_out(graph, settings.split_by, settings.held_out_share, stream(settings, "held_out"))


def _rows(graph: Graph, groups: list[np.ndarray], style: str) -> pa.Table:
    """Chains from arrays of paths, each shaped (paths, hops)."""
    entity_names, relation_names = pa.array(graph.entity_names), pa.array(graph.relation_names)
    entity_tokens = pa.array(map(symbol, graph.entity_names))
    relation_tokens = pa.array(relation_symbols(graph.relation_names, graph.entity_names))

    def lists(names: pa.Array, indices: np.ndarray) -> pa.Array:
        offsets = np.arange(len(indices) + 1, dtype=np.int32) * indices.shape[1]
        return pa.ListArray.from_arrays(offsets, names.take(indices.ravel()))

    def batch(paths: np.ndarray) -> pa.RecordBatch:
        entities = np.column_stack([graph.heads[paths[:, 0]], graph.tails[paths]])
        relations = graph.relations[paths]
        columns = {
            "task": pa.repeat(Composition.name, len(paths)),
            "style": pa.repeat(style, len(paths)),
            "question": pc.binary_join_element_wise(
                entity_tokens.take(entities[:, 0]), pc.binary_join(lists(relation_tokens, relations), " "), " "
            ),
            "steps": lists(entity_names, entities[:, 1:-1]),
            "answer": entity_names.take(entities[:, -1]),
            "clean_steps": pa.nulls(len(paths), pa.list_(pa.string())),
            "clean_answer": pa.nulls(len(paths), pa.string()),
            "entities": lists(entity_names, entities),
            "relations": lists(relation_names, relations),
        }
        return pa.RecordBatch.from_pydict(columns, schema=GRAPH_SCHEMA)

    batches = []
    with progress_bar("Naming", sum(map(len, groups)), "row") as bar:
        for paths in (group[at : at + BATCH_ROWS] for group in groups for at in range(0, len(group), BATCH_ROWS)):
            batches.append(batch(paths))
            bar.update(len(paths))
    return pa.Table.from_batches(batches, schema=GRAPH_SCHEMA)


def id_tests(settings: CompositionSettings, held_out: HeldOut, hops: int) -> tuple[PathSampler, np.ndarray]:
    """The ID chains of one length, and those of them that are set aside for test_id."""
    sampler = PathSampler(held_out, hops, ID)
    size = min(TEST_ROWS, math.ceil(TEST_ID_SHARE * sampler.count))
    test = sampler.sample(size, stream(settings, "test_id", hops))
    require(len(test) > 0, f"The graph has no ID chain of {hops} hops. Lower --ood-fraction, or enlarge it.")
    return sampler, test


def _held_out_tests(settings: CompositionSettings, held_out: HeldOut, hops: int) -> tuple[np.ndarray, np.ndarray]:
    ood = PathSampler(held_out, hops, OOD).sample(TEST_ROWS, stream(settings, "test_ood", hops))
    require(
        len(ood) > 0,
        f"No {hops}-hop chain is made of held-out {settings.split_by}s only, so test_ood would be empty. "
        "Raise --ood-fraction, or use a graph with a higher out-degree.",
    )
    return ood, PathSampler(held_out, hops, MIXED).sample(TEST_ROWS, stream(settings, "test_mixed", hops))


def _training_chains(settings: CompositionSettings, sampler: PathSampler, ratio: float, test: np.ndarray) -> np.ndarray:
    id_facts = int((~sampler.held_out.facts).sum())
    wanted = round(min(ratio * id_facts, 1e18))
    require(
        min(wanted, sampler.count) <= settings.most_chains(sampler.hops),
        f"--ratio {ratio:g} asks for {wanted:,} chains of {sampler.hops} hops, past the limit of "
        f"{settings.most_chains(sampler.hops):,}. Lower it.",
    )
    chains = sampler.sample(wanted, stream(settings, "train", sampler.hops), exclude=test)
    if len(chains) < wanted:
        raise HfCotError(
            f"--ratio {ratio:g} asks for {wanted:,} training chains of {sampler.hops} hops, but beside its tests the "
            f"graph has {len(chains):,}. Lower --ratio to {math.floor(100 * len(chains) / id_facts) / 100:g} or less, "
            "or use a graph with a higher out-degree."
        )
    return chains


def build_composition(settings: CompositionSettings) -> ChainDataset:
    graph = random_graph(settings.entities, settings.relations, settings.out_degree, stream(settings, "graph"))
    if settings.names == "people":  # the ties are drawn at random, so no model can know one beforehand
        graph = replace(graph, entity_names=FIRST_NAMES[: settings.entities], relation_names=TIES[: settings.relations])
    return chains_on_graph(graph, settings)


def chains_on_graph(graph: Graph, settings: CompositionSettings) -> ChainDataset:
    held_out = held_out_of(graph, settings)
    ratios = dict(zip(settings.hops, (settings.ratio or (PAPER_RATIO,)) * len(settings.hops), strict=False))
    test_hops = settings.test_hops or settings.hops

    chains: list[np.ndarray] = []
    tests: dict[str, list[np.ndarray]] = {"test_id": [], "test_ood": [], "test_mixed": []}
    for hops in sorted({*ratios, *test_hops}):
        # The ID tests are set aside even at a length that is not tested here: another dataset on this graph may do so.
        sampler, test_id = id_tests(settings, held_out, hops)
        if hops in test_hops:
            for groups, paths in zip(
                tests.values(), (test_id, *_held_out_tests(settings, held_out, hops)), strict=True
            ):
                groups.append(paths)
        if hops in ratios:
            chains.append(_training_chains(settings, sampler, ratios[hops], test_id))

    def some(name: str, indices: np.ndarray) -> np.ndarray:
        return np.sort(stream(settings, name).permutation(indices)[:TEST_ROWS])

    rows = partial(_rows, graph, style=settings.style)
    train = rows([np.arange(len(graph))[:, None], *chains])
    splits = {
        "train": train,
        "train_sample": train.take(some("train_sample", np.arange(len(graph), len(train)))),
        "atomic_id": rows([some("atomic_id", np.flatnonzero(~held_out.facts))[:, None]]),
        "atomic_ood": rows([some("atomic_ood", np.flatnonzero(held_out.facts))[:, None]]),
        **{name: rows(groups) for name, groups in tests.items()},
    }
    return ChainDataset(
        splits={name: table for name, table in splits.items() if len(table)},
        build={"command": Composition.name, "settings": settings.record},
        graph_fingerprint=held_out.fingerprint(settings.seed),
    )
