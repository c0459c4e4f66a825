"""The paper's controlled datasets (3.1, D.1, D.4): atomic facts, training chains, and ID and OOD tests."""

import math
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.data.chains import BATCH_ROWS, ChainDataset
from hf_cot.data.graph import ID, MIXED, OOD, Graph, HeldOut, SplitBy, hold_out, random_graph
from hf_cot.data.paths import PathSampler
from hf_cot.data.people import PEOPLE, TIES, as_people
from hf_cot.errors import HfCotError, require
from hf_cot.notices import progress_bar
from hf_cot.tasks import check_style
from hf_cot.tasks.composition import GRAPH_SCHEMA, Composition, relation_symbols, symbol

TEST_ROWS = 3000
# On a small graph, test_id takes no more than this share of the ID chains, so that most are left for training.
TEST_ID_SHARE = 0.1
MAX_FACTS = 5_000_000
MAX_RELATIONS = 10_000
MAX_HOPS = 30
MAX_TRAINING_CHAINS = 20_000_000
# Over all training chains. Each takes about 30 bytes in the dataset.
MAX_TRAINING_HOPS = 60_000_000
# Entities times relations: a random graph draws a number for each pair.
MAX_GRAPH_DRAWS = 5_000_000_000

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


@dataclass(frozen=True)
class CompositionSettings:
    """The defaults are the paper's."""

    entities: int = 2000
    relations: int = 200
    out_degree: int = 20
    ood_fraction: float = 0.05
    ratio: tuple[float, ...] = (7.2,)
    """λ, training chains per ID fact: one value for every hop count, or one for each."""

    hops: tuple[int, ...] = (2,)
    test_hops: tuple[int, ...] = ()
    """Empty for the trained hop counts."""

    split_by: SplitBy = "fact"
    seed: int = 0
    style: str = "symbols"
    names: Literal["numbered", "people"] = "numbered"

    def __post_init__(self) -> None:
        require(self.entities >= 2, f"--entities is {self.entities}, and a graph needs at least 2.")
        require(
            1 <= self.relations <= MAX_RELATIONS,
            f"--relations is {self.relations}. Choose from 1 to {MAX_RELATIONS:,}.",
        )
        require(self.out_degree >= 1, f"--out-degree is {self.out_degree}. Choose 1 or more.")
        require(
            self.out_degree <= self.relations,
            f"--out-degree {self.out_degree} is above --relations {self.relations}, but an entity's relations are "
            f"distinct. Lower --out-degree to {self.relations} or less, or add relations.",
        )
        require(
            self.entities * self.out_degree <= MAX_FACTS,
            f"{self.entities * self.out_degree:,} facts are past the limit of {MAX_FACTS:,}. "
            "Lower --entities or --out-degree.",
        )
        require(
            self.entities * self.relations <= MAX_GRAPH_DRAWS,
            f"--entities times --relations is {self.entities * self.relations:,}, past the limit of "
            f"{MAX_GRAPH_DRAWS:,}. Lower one of them.",
        )
        require(
            0 < self.ood_fraction < 1,
            f"--ood-fraction {self.ood_fraction:g} would leave the OOD split or the training chains empty. "
            "Choose a share above 0 and below 1.",
        )
        require(self.hops, "--hops is empty. Give at least one hop count.")
        for flag, counts in (("--hops", self.hops), ("--test-hops", self.test_hops)):
            require(
                all(2 <= count <= MAX_HOPS for count in counts),
                f"{flag} takes 2 to {MAX_HOPS}. One-hop facts are always trained and tested.",
            )
            require(len(set(counts)) == len(counts), f"{flag} names a hop count twice. Name each once.")
        require(all(0 <= ratio < math.inf for ratio in self.ratio), "--ratio must be a number, 0 or more.")
        require(
            len(self.ratio) in (1, len(self.hops)),
            f"{len(self.ratio)} values of --ratio do not match {len(self.hops)} of --hops. Give one, or one for each.",
        )
        require(self.split_by in get_args(SplitBy), f"--split-by {self.split_by} is not fact, pair or relation.")
        require(self.seed >= 0, f"--seed is {self.seed}. Choose 0 or more.")
        check_style(Composition(), self.style)
        require(self.names in ("numbered", "people"), f"--names {self.names} is not numbered or people.")
        require(
            self.names == "numbered" or (self.entities <= len(PEOPLE) and self.relations <= len(TIES)),
            f"--names people has {len(PEOPLE)} entities and {len(TIES)} relations. Lower --entities and --relations, "
            "or bring a graph with --triples.",
        )

    @property
    def build(self) -> dict[str, Any]:
        """As a dataset records it."""
        settings = asdict(self) | {"test_hops": self.test_hops or self.hops}
        for name in ("style", "names"):
            if settings[name] == getattr(CompositionSettings, name):
                del settings[name]
        lists = {key: list(value) for key, value in settings.items() if isinstance(value, tuple)}
        return {"command": "composition", "settings": settings | lists}

    def most_chains(self, hops: int) -> int:
        """The limit on the training chains of one length."""
        return min(MAX_TRAINING_CHAINS, MAX_TRAINING_HOPS // hops) // len(self.hops)

    def stream(self, purpose: str, hops: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, _STREAMS.index(purpose), hops])


DEMO_SETTINGS = CompositionSettings(entities=200, relations=20, out_degree=10, ood_fraction=0.1, ratio=(3.6,))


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
    test = sampler.sample(size, settings.stream("test_id", hops))
    require(len(test) > 0, f"The graph has no ID chain of {hops} hops. Lower --ood-fraction, or enlarge it.")
    return sampler, test


def _held_out_tests(settings: CompositionSettings, held_out: HeldOut, hops: int) -> tuple[np.ndarray, np.ndarray]:
    ood = PathSampler(held_out, hops, OOD).sample(TEST_ROWS, settings.stream("test_ood", hops))
    require(
        len(ood) > 0,
        f"No {hops}-hop chain is made of held-out {settings.split_by}s only, so test_ood would be empty. "
        "Raise --ood-fraction, or use a graph with a higher out-degree.",
    )
    return ood, PathSampler(held_out, hops, MIXED).sample(TEST_ROWS, settings.stream("test_mixed", hops))


def _training_chains(settings: CompositionSettings, sampler: PathSampler, ratio: float, test: np.ndarray) -> np.ndarray:
    id_facts = int((~sampler.held_out.facts).sum())
    wanted = round(min(ratio * id_facts, 1e18))
    require(
        min(wanted, sampler.count) <= settings.most_chains(sampler.hops),
        f"--ratio {ratio:g} asks for {wanted:,} chains of {sampler.hops} hops, past the limit of "
        f"{settings.most_chains(sampler.hops):,}. Lower it.",
    )
    chains = sampler.sample(wanted, settings.stream("train", sampler.hops), exclude=test)
    if len(chains) < wanted:
        raise HfCotError(
            f"--ratio {ratio:g} asks for {wanted:,} training chains of {sampler.hops} hops, but beside its tests the "
            f"graph has {len(chains):,}. Lower --ratio to {math.floor(100 * len(chains) / id_facts) / 100:g} or less, "
            "or use a graph with a higher out-degree."
        )
    return chains


def build_composition(settings: CompositionSettings) -> ChainDataset:
    graph = random_graph(settings.entities, settings.relations, settings.out_degree, settings.stream("graph"))
    return chains_on_graph(as_people(graph) if settings.names == "people" else graph, settings)


def chains_on_graph(graph: Graph, settings: CompositionSettings) -> ChainDataset:
    held_out = hold_out(graph, settings.split_by, settings.ood_fraction, settings.stream("held_out"))
    ratios = dict(zip(settings.hops, settings.ratio * len(settings.hops), strict=False))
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
        return np.sort(settings.stream(name).permutation(indices)[:TEST_ROWS])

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
        build=settings.build,
        graph_fingerprint=held_out.fingerprint(settings.seed),
    )
