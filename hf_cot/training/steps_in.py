"""`--steps_in`: whether a run writes its steps in the model's thinking or in its reply."""

from collections.abc import Callable
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.data.thinking import has_steps_apart
from hf_cot.models.loading import load_tokenizer
from hf_cot.models.thinking import own_block
from hf_cot.plugins.task import CHAT, StepsIn
from hf_cot.training.earlier_run import EarlierRun


def _obstacle(data: ChainDataset) -> str | None:
    """Why a run on these rows cannot have its steps in its thinking."""
    if data.run_style != CHAT:
        return "needs a model's chat template. Use the style `chat`"
    if not data.close_thinking:
        return "closes the block after the steps, and --close_thinking false never does. Leave that out"
    if data.form.name == "answer_first":
        return "puts the steps before the answer, and the form answer_first after it. Choose another form"
    if not has_steps_apart(data, CHAT):
        return f"needs completions that end as the direct ones do, and the {data.task.name} task writes others"
    return None


def chosen_place(data: ChainDataset, asked: StepsIn | None, thinks: Callable[[], bool]) -> StepsIn:
    """The place that is `asked` or else, where the rows allow it, the thinking of a model that `thinks`."""
    obstacle = _obstacle(data)
    require(asked != "thinking" or not obstacle, f"--steps_in thinking {obstacle}, or leave the steps in the reply.")
    return asked or ("thinking" if not obstacle and thinks() else "reply")


def steps_in(settings: dict[str, Any], data: ChainDataset) -> StepsIn:
    """That of a run. One that starts from a run in the style `chat` thinks if that one did."""
    base = settings["model_name_or_path"]
    require(base or settings["steps_in"] != "thinking", "--steps_in thinking needs --model_name_or_path. Name a model.")

    def thinks() -> bool:
        earlier = EarlierRun.open(settings["init_from"]).record.settings if settings["init_from"] else None
        if earlier and earlier["chain_style"] == CHAT:
            return earlier.get("steps_in") == "thinking"
        return bool(base and own_block(load_tokenizer(base, settings["model_revision"], settings["trust_remote_code"])))

    return chosen_place(data, settings["steps_in"], thinks)
