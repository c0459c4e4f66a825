"""Paths in a knowledge graph (section 3.1): `e1 r1 r2` is followed by `e2 e3` with CoT, and by `e3` without."""

from random import Random

import pyarrow as pa
import pyarrow.compute as pc

from hf_cot.tasks.base import CHAIN_SCHEMA, Chain, Corrupter, NoiseTarget, Reading, Reasoning, Task

GRAPH_SCHEMA = pa.schema([*CHAIN_SCHEMA, ("entities", pa.list_(pa.string())), ("relations", pa.list_(pa.string()))])


def _names(train: pa.Table, column: str) -> list[str]:
    """Every name in a column, in an order (e2 before e10) that does not depend on which chains were drawn."""
    return sorted(pc.unique(pc.list_flatten(train[column])).to_pylist(), key=lambda name: (len(name), name))


class Composition(Task):
    name = "composition"
    styles = ("symbols",)
    exact_steps = True

    def write(self, row: Chain, reasoning: Reasoning, style: str) -> tuple[str, str]:
        steps = row["steps"] if reasoning == "cot" else ()
        return row["question"], " ".join(("", *steps, row["answer"]))

    def read(self, output: str, style: str) -> Reading:
        words = output.split()
        return Reading(words[:-1], words[-1] if words else None)

    def max_new_tokens(self, row: Chain) -> int:
        # Room for a chain twice too long, and for tokenizers that spend a token on each space.
        return 2 * len(row["relations"]) + 2

    def symbols(self, train: pa.Table, style: str) -> list[str]:
        return _names(train, "entities") + _names(train, "relations")

    def corrupter(self, train: pa.Table, ratio: float, target: NoiseTarget) -> Corrupter:
        """With probability `ratio`, a row's bridges, its answer or both become other entities (3.4, D.7)."""
        entities = _names(train, "entities")
        position = {name: index for index, name in enumerate(entities)}

        def another(name: str, rng: Random) -> str:
            return entities[(position[name] + 1 + int(rng.random() * (len(entities) - 1))) % len(entities)]

        def corrupt(row: Chain, rng: Random) -> tuple[list[str], str]:
            # Every row takes the same draws at any ratio and target, so a higher ratio only adds noisy rows.
            hit = rng.random() < ratio
            steps = [another(step, rng) for step in row["steps"]]
            answer = another(row["answer"], rng)
            return (
                steps if hit and target != "answer" else row["steps"],
                answer if hit and target != "steps" else row["answer"],
            )

        return corrupt
