"""What `hf-cot data composition` takes."""

from dataclasses import dataclass
from typing import Any, Literal

from hf_cot.core.errors import require
from hf_cot.core.hub.local_paths import source_label
from hf_cot.plugins.settings import as_record, setting
from hf_cot.tasks.composition.first_names import FIRST_NAMES, TIES

SplitBy = Literal["fact", "pair", "relation"]
PAPER_RATIO, PAPER_OOD_FRACTION = 7.2, 0.05
MAX_FACTS = 5_000_000
MAX_RELATIONS = 10_000
MAX_HOPS = 30
MAX_TRAINING_CHAINS = 20_000_000
# Over all training chains. Each takes about 30 bytes in the dataset.
MAX_TRAINING_HOPS = 60_000_000
# Entities times relations: a random graph draws a number for each pair.
MAX_GRAPH_DRAWS = 5_000_000_000

_OF_A_RANDOM_GRAPH = ("entities", "relations", "out_degree", "names")


@dataclass(frozen=True)
class CompositionSettings:
    entities: int = setting(2000, at_least=2)
    """Of a random graph."""
    relations: int = setting(200, at_least=1, limit=MAX_RELATIONS)
    """Of a random graph."""
    out_degree: int = setting(20, at_least=1)
    """Facts that start at each entity of a random graph."""
    ood_fraction: float | None = None
    """The share of facts, pairs or relations held out. Default: 0.05, or what --triples needs."""
    ratio: tuple[float, ...] = setting((), at_least=0)
    """λ, training chains per ID fact: once, or for each --hops. Default: 7.2, or what --triples has."""
    hops: tuple[int, ...] = (2,)
    """Hops of the training chains; repeat to mix."""
    test_hops: tuple[int, ...] = ()
    """Hops of the tests; repeats. Default: --hops."""
    split_by: SplitBy = "fact"
    """What OOD means."""
    seed: int = 0
    """Of the graph, what is held out, and the chains."""
    style: Literal["symbols", "restated", "coupled", "words"] = "symbols"
    """`restated` repeats each hop, `coupled` shares positions along a hop, and `words` is for a pretrained model."""
    names: Literal["numbered", "people"] = "numbered"
    """A random graph's names: e0 and r0, or Anna and boss."""
    triples: str | None = None
    """Your own graph: a file, a folder or a Hub id. Default: a random graph."""
    multi_tail: Literal["keep-one", "drop"] | None = None
    """For a (head, relation) in --triples that has several tails. Default: keep-one."""

    def __post_init__(self) -> None:
        require(self.triples != "", "--triples is empty. Name a file, a folder or a Hub id.")
        require(self.triples or not self.multi_tail, "--multi-tail applies only with --triples. Leave it out.")
        for name in _OF_A_RANDOM_GRAPH if self.triples else ():
            is_default = getattr(self, name) == getattr(CompositionSettings, name)
            require(is_default, f"--{name.replace('_', '-')} shapes a random graph. Leave it out with --triples.")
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
            0 < self.held_out_share < 1,
            f"--ood-fraction {self.held_out_share:g} would leave the OOD split or the training chains empty. "
            "Choose a share above 0 and below 1.",
        )
        require(self.hops, "--hops is empty. Give at least one hop count.")
        for flag, counts in (("--hops", self.hops), ("--test-hops", self.test_hops)):
            require(
                all(2 <= count <= MAX_HOPS for count in counts),
                f"{flag} takes 2 to {MAX_HOPS}. One-hop facts are always trained and tested.",
            )
            require(len(set(counts)) == len(counts), f"{flag} names a hop count twice. Name each once.")
        require(
            len(self.ratio) in (0, 1, len(self.hops)),
            f"{len(self.ratio)} values of --ratio do not match {len(self.hops)} of --hops. Give one, or one for each.",
        )
        require(
            self.names == "numbered" or (self.entities <= len(FIRST_NAMES) and self.relations <= len(TIES)),
            f"--names people has {len(FIRST_NAMES)} entities and {len(TIES)} relations. Lower --entities and "
            "--relations, or bring a graph with --triples.",
        )

    @property
    def held_out_share(self) -> float:
        return PAPER_OOD_FRACTION if self.ood_fraction is None else self.ood_fraction

    @property
    def record(self) -> dict[str, Any]:
        """What a user's graph has yet to decide is `...`."""
        values = as_record(self) | {"test_hops": list(self.test_hops or self.hops)}
        values["ood_fraction"] = self.ood_fraction or (... if self.triples else PAPER_OOD_FRACTION)
        values["ratio"] = list(self.ratio) or (... if self.triples else [PAPER_RATIO])
        usual = (name for name in ("style", "names") if values[name] == getattr(CompositionSettings, name))
        left_out = {"triples", "multi_tail", *usual, *(_OF_A_RANDOM_GRAPH if self.triples else ())}
        own = self.triples and {"triples": source_label(self.triples), "multi_tail": self.multi_tail or "keep-one"}
        return (own or {}) | {name: value for name, value in values.items() if name not in left_out}

    def most_chains(self, hops: int) -> int:
        """The limit on the training chains of one length."""
        return min(MAX_TRAINING_CHAINS, MAX_TRAINING_HOPS // hops) // len(self.hops)
