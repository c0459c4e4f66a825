"""Noise in which a wrong bridge is carried on, as the paper's published notebook seems to make it.

That notebook visits every chain of a first hop in turn, before λ chooses among them. A chain that noise hits gets a new
wrong bridge, which stays for the chains after it, those of the ID test included. The answer still follows from the true
bridge, and a wrong answer is not carried on.
"""

from collections.abc import Mapping
from functools import cache
from random import Random
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.core.errors import require
from hf_cot.plugins.task import Chain, Corrupter, NoiseTarget
from hf_cot.tasks.shared.facts import Facts, atomic_rows, paths_of
from hf_cot.tasks.shared.noise import another_of

_TEST = "test_id"


class _Hit(NamedTuple):
    place: int
    """Among the chains of its first hop."""
    bridge: str
    answer: str


def carrying(
    splits: Mapping[str, pa.Table], entities: list[str], ratio: float, target: NoiseTarget, seed: int
) -> dict[str, Corrupter]:
    """Each first hop has a random stream of its own, so a chain has the same noise whichever others λ keeps."""
    most_hops = max(pc.max(pc.list_value_length(splits[name]["relations"])).as_py() for name in ("train", _TEST))
    require(most_hops == 2, "Carried noise is defined for chains of two hops. Leave out --hops and --test-hops.")
    facts, another = Facts.of(paths_of(atomic_rows(splits["train"]))), another_of(entities)
    tested = {(path.entities[0], *path.relations) for path in paths_of(splits[_TEST])}

    @cache
    def places(bridge: str) -> dict[str, int]:
        """The random order of its relations, which is the same for every first hop that leads to it."""
        relations = sorted(facts.relations_from[bridge])
        Random(f"{seed}\n{bridge}").shuffle(relations)
        return {relation: place for place, relation in enumerate(relations)}

    @cache
    def hits(head: str, first: str) -> list[_Hit]:
        bridge, rng, found = facts.tails[head, first], Random(f"{seed}\n{head}\n{first}"), []
        for second, place in places(bridge).items():
            # Every chain takes the same draws at any ratio and target, so a higher ratio only adds noisy rows.
            is_hit = rng.random() < ratio and (head, first, second) not in tested
            hit = _Hit(place, another(bridge, rng), another(facts.tails[bridge, second], rng))
            found += [hit] if is_hit else []
        return found

    def corrupt(row: Chain, rng: Random) -> tuple[list[str], str]:
        (head, bridge, _), (first, second) = row["entities"], row["relations"]
        place = places(bridge)[second]
        last = next((hit for hit in reversed(hits(head, first)) if hit.place <= place), None)
        if last is None:
            return row["steps"], row["answer"]
        return [last.bridge], last.answer if target == "both" and last.place == place else row["answer"]

    return {"train": corrupt, _TEST: corrupt}
