"""Reasoning at positions that hold no token: Coconut (Hao et al.), soft tokens, and pauses (Goyal et al.)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any, Literal

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.latent.runner import LATENT, LatentRunner, reads_only_embeddings
from hf_cot.methods.shared.curriculum import CurriculumSettings, CurriculumTrainer
from hf_cot.methods.shared.step_count import StepCount, fit_step_count, prompts_and_steps
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.padding import without_cudnn_attention
from hf_cot.plugins.form import Form
from hf_cot.plugins.method import Method
from hf_cot.plugins.registry import register_method
from hf_cot.plugins.settings import setting
from hf_cot.plugins.task import Chain, Reasoning
from hf_cot.tasks.shared.completions import cut_completion
from hf_cot.training.config import RunConfig
from hf_cot.training.examples import Example

# Coconut's on GSM8K.
_USUAL_STEPS = 3
_MOST_LATENTS = 256


@dataclass(frozen=True)
class LatentSettings(CurriculumSettings):
    latent_input: Literal["hidden", "soft", "pause"] = "hidden"
    """What a latent reads: the last hidden state, the embeddings weighted by their probabilities, or a constant."""
    latents_per_step: int = setting(1, at_least=0)
    """With 0, steps are removed and nothing takes their place."""
    latent_steps: int | None = setting(None, at_least=1)
    """Every question gets latents for so many steps. Default: its own, if its length tells them, or else up to 3."""
    end_token_share: float = setting(1.0, above=0, at_most=1)
    """The share of rows whose end token is in the loss. Soft latents from answers alone, from scratch, get 0.03."""
    end_token_from: int = setting(0, at_least=0)
    """Before this step no end token is in the loss, so the model does not stop and is scored as wrong."""


class LatentTrainer(CurriculumTrainer):
    """In stage k, latents take the place of the first k steps. In the last, no step is written."""

    new_tokens = (LATENT,)

    def __init__(self, config: RunConfig, data: ChainDataset, settings: LatentSettings) -> None:
        prompts = prompts_and_steps(data, "direct", data.run_style or "")
        sizes = {(len(text.split()), len(data.form.places(steps))) for text, steps in prompts}
        most = max(steps for _, steps in sizes)
        count = None if settings.latent_steps else fit_step_count(sizes)
        if count is None:
            most = settings.latent_steps or min(most, _USUAL_STEPS)
        require(most, "No row has a step for a latent to take the place of. Say how many with --latent_steps.")
        self.spare_positions = most * settings.latents_per_step
        require(
            self.spare_positions <= _MOST_LATENTS,
            f"A question would get {self.spare_positions:,} latents, past the limit of {_MOST_LATENTS}. Lower "
            "--latent_steps or --latents_per_step.",
        )
        super().__init__(config, data, settings)
        require(
            settings.end_token_from < self.planned_steps,
            f"--end_token_from is past the run's {self.planned_steps:,} steps, so it would never stop. Lower it.",
        )
        require(
            settings.latent_input == "pause"
            or not self.spare_positions
            or reads_only_embeddings(self.model, self.vocabulary.eos_token_id),
            f"A {self.model.config.model_type} model needs each token's id as well as its embedding, as for per-layer "
            f"embeddings, and a {settings.latent_input} latent has no id. Use --latent_input pause, or another model.",
        )
        if count and count.per_word:
            notify("Each question gets latents for its number of steps, which the length of its prompt tells.")
            count = self._as_read(count)
        else:
            notify(f"Every question gets {self.spare_positions} latents, whatever its number of steps.")
        state = {"input": settings.latent_input, "per_step": settings.latents_per_step, "replaced": None}
        self.runner = LatentRunner(self.model, self.vocabulary, state | {"steps": count or StepCount(0, most)})
        longest = max(self._steps_written(row) for rows in self.rows() for row in rows)
        self.plan(0 if self.reasoning == "direct" else min(longest, most + 1))

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        with without_cudnn_attention():  # the runner pads on the left, to put the rows' latents in the same columns
            return super().training_step(*args, **kwargs)

    def _steps_written(self, row: Chain) -> int:
        return len(self.data.form.places(len(row["steps"])))

    def _as_read(self, count: StepCount) -> StepCount:
        """The runner counts the words of decoded tokens, among which are those of a chat template."""
        prompt = self.direct(self.table.slice(0, 1).to_pylist()[0])[0]
        decoded = self.vocabulary.decode(encode_prompts(self.vocabulary, [prompt], self.style)[0])
        return count._replace(offset=count.offset - count.per_word * (len(decoded.split()) - len(prompt.split())))

    def enter(self, stage: int) -> None:
        super().enter(stage)
        self.runner.state["replaced"] = None if stage == self.last_stage else stage

    def _later_steps(self, row: Chain) -> tuple[str, str]:
        if self.stage == self.last_stage or self.stage >= self._steps_written(row):
            return self.direct(row)
        prompt, completion = self.whole_chain(row)
        replaced = cut_completion(self.task, row, "cot", self.style)[: 2 * self.stage] if self.stage else []
        return prompt, completion[len("".join(replaced)) :]

    def examples(self, stage: int) -> list[Example]:
        encoded = (example for rows in self.rows() for example in self.encode(rows, self._later_steps))
        return [example._replace(prompt=self.runner.asked(example.prompt)) for example in encoded]

    def vary(self, example: Example, rng: Random) -> Example:
        has_end = (
            rng.random() < self.settings.end_token_share and self.state.global_step >= self.settings.end_token_from
        )
        return example if has_end else example._replace(completion=example.completion[:-1])


class Latent(Method):
    """Put positions that hold no token in place of the steps."""

    name = "latent"
    Settings = LatentSettings
    model_settings = ("latent_input", "latents_per_step", "latent_steps")
    trainer = staticmethod(LatentTrainer)
    runner = staticmethod(LatentRunner)

    def defaults(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """The end token teaches that an entity ends a row, and so keeps a model from reading one in a soft latent."""
        from_answers = (flags.get("latent_input"), flags.get("reasoning")) == ("soft", "direct")
        return {"end_token_share": 0.03} if from_answers and not flags.get("model_name_or_path") else {}

    def check(self, flags: Mapping[str, Any], settings: LatentSettings) -> None:
        require(
            flags["reasoning"] == "cot" or settings == replace(settings, **vars(CurriculumSettings())),
            "With --reasoning direct there is no curriculum. Leave out --stage_steps, --first_stage and "
            "--reset_optimizer.",
        )
        require(
            Form.of(flags).has_steps_first,
            f"Latents take the place of the steps before the answer, and --chain_form {flags['chain_form']} has none "
            "there. Choose another form.",
        )

    def writes(self, reasoning: Reasoning) -> Reasoning:
        return "direct"


register_method(Latent())
