"""A plug-in, as a user would write it."""

from dataclasses import dataclass

import hf_cot


class RunningMax(hf_cot.SymbolTask):
    """The largest digit so far."""

    name = "running_max"

    @dataclass
    class Settings:
        length: int = 6
        """Digits in a question."""

    def build(self, settings, rng):
        def rows(count, length):
            for _ in range(count):
                digits = [rng.randrange(10) for _ in range(length)]
                best = [str(max(digits[: end + 1])) for end in range(length)]
                yield {"question": " ".join(map(str, digits)), "steps": best[:-1], "answer": best[-1]}

        length = settings.length
        return {"train": rows(20_000, length), "test_id": rows(500, length), "test_ood": rows(500, length + 2)}


class EmbeddingNorm(hf_cot.Analysis):
    """The length of the token embeddings."""

    name = "embedding_norm"

    @dataclass
    class Settings:
        order: int = 2
        """Which norm."""

    def compute(self, run, settings):
        return {"norm": run.model.get_input_embeddings().weight.norm(settings.order).item()}

    def draw(self, result, ax):
        ax.bar(["norm"], [result["norm"]])


hf_cot.register_task(RunningMax())
hf_cot.register_analysis(EmbeddingNorm())
