"""hf_cot's own training flags, and what follows from the rules of every flag. It needs none of the slow imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from hf_cot.plugins.builds import Noise
from hf_cot.plugins.form import Form, FormName
from hf_cot.plugins.library_flags import LIBRARY_FLAGS, MAX_SIZE, Flag
from hf_cot.plugins.method import DEFAULT_METHOD, Method
from hf_cot.plugins.settings import Rules, settings_of
from hf_cot.plugins.task import StepsIn

MAX_BLOCKS = 1000


def flag(default: Any, **rules: Any) -> Any:
    return field(default=default, metadata={"rules": Flag(**rules)})


@dataclass(frozen=True)
class ChainArguments(Noise):
    """For every run. A dataset and an earlier run are known by their contents, so their names may change."""

    dataset_name: str | None = flag(None, changes_result=False)
    """A folder or Hub id made by `hf-cot data`. Default: the demo's graph."""
    dataset_config: str | None = flag(None, changes_result=False)
    """The variant, in a Hub repo that holds several datasets."""
    dataset_revision: str | None = flag(None, changes_result=False)
    """The branch, tag or commit of a dataset on the Hub."""
    reasoning: Literal["cot", "direct"] = flag("cot", shown="always")
    """Train on the steps and the answer, or on the answer alone."""
    method: str = flag(DEFAULT_METHOD)
    """The way of training. The flags of each are listed last."""
    init_from: str | None = flag(None, changes_result=False)
    """Start from this run or checkpoint. Its model and dataset become the defaults."""
    chain_style: str | None = flag(None, shown="always")
    """Which of the task's ways of writing a chain. Default: the dataset's."""
    chain_form: FormName = flag(Form.name, kept=True, shown="if set")  # noqa: RUF009
    """Write every step, some of them, all in reverse order, all after the answer, or dots in their place."""
    keep_every: int = flag(Form.keep_every, at_least=1, kept=True, shown="if set")
    """With --chain_form skip, one in so many steps is written: with 2, the second, the fourth, and so on."""
    cot_share: float | None = flag(None, at_least=0, at_most=1, kept=True, shown="if set")
    """Only this share of the rows have their chain. The prompt says which mode is asked, and both are scored."""
    same_rows: bool = flag(True, kept=True, shown="if set")
    """Leave out a row that is too long with CoT in a direct run too, so both arms match."""
    same_prompt: bool = flag(False, kept=True, shown="if set")
    """Ask for a chain with the direct prompt, so that the arms differ only in their targets."""
    steps_in: StepsIn | None = flag(None, kept=True, shown="if set", neutral="reply")  # noqa: RUF009
    """In the style chat, where the steps are written. Default: in the thinking, if the model's template thinks."""
    close_thinking: bool = flag(True, kept=True, shown="if set")
    """Where a chat template's prompt opens a block of thinking, close it before the reply."""
    clean_rows_only: bool = flag(False, shown="if set")
    """Leave out the training rows that noise changed: the baseline that knows which they are."""
    curve_samples: int = flag(200, at_least=1)
    """Rows of each split that are scored during training."""
    max_eval_samples: int | None = flag(None, at_least=1, shown="always")
    """Rows of each split that are scored at the end. Default: all."""
    max_new_tokens: int | None = flag(None, at_least=1, shown="always")
    """An output that reaches this length is cut off. Default: by the dataset."""
    gradient_norm_steps: int | None = flag(None, at_least=1)
    """Record each block matrix's gradient nuclear norm this often."""
    overwrite: bool = flag(False, recorded=False)
    """Discard the run in --output_dir and start again."""
    json: bool = flag(False, recorded=False)
    """Print the results as JSON."""


@dataclass(frozen=True)
class ScratchArguments:
    """Without --model_name_or_path. --optimizer also applies with it."""

    n_layer: int = flag(2, at_least=1, limit=MAX_BLOCKS, mode="gpt2", shown="always")
    """Blocks of the GPT-2."""
    n_embd: int = flag(128, at_least=1, limit=MAX_SIZE, mode="gpt2", shown="always")
    """Width of the GPT-2."""
    n_head: int = flag(4, at_least=1, limit=MAX_SIZE, mode="gpt2", shown="always")
    """Attention heads of the GPT-2."""
    n_positions: int | None = flag(None, at_least=1, limit=MAX_SIZE, mode="gpt2", kept=True, shown="always")
    """Positions of the GPT-2. Default: what any split needs, and at least 64."""
    n_loops: int = flag(1, at_least=1, limit=MAX_BLOCKS, mode="gpt2", shown="always")
    """How many times the GPT-2 runs its blocks, with the same weights. It is saved unrolled."""
    dropout: float = flag(0.0, at_least=0, below=1, mode="gpt2", shown="always")
    """Dropout of the GPT-2's embeddings, attention and residual branches."""
    model_config: str | None = flag(None, mode="scratch", shown="always")
    """Another architecture: a config.json, a model folder or a Hub id."""
    optimizer: Literal["adamw", "muon"] = flag("muon", defaults={"pretrained": "adamw"}, shown="always")
    """With muon, AdamW still trains all but the block matrices."""
    atomic_share: float = flag(0.6, at_least=0, below=1, mode="scratch", shown="always")
    """The share of each batch that is one-hop facts. 0 samples all rows evenly."""
    position_offset: int = flag(0, at_least=0, limit=100_000, mode="scratch", shown="if set")
    """Each training row starts at a random position from 0 to this. Tests start at 0."""
    teacher_forcing: bool = flag(True, mode="scratch", special=True, shown="always")
    """With false, later hops are trained on the model's own earlier ones."""


_OWN = {each.name: each for each in (*fields(ChainArguments), *fields(ScratchArguments))}
RULES = {name: Flag(**vars(each.metadata.get("rules", Flag()))) for name, each in _OWN.items()} | LIBRARY_FLAGS
SCRATCH_DEFAULTS, PRETRAINED_DEFAULTS = (
    {name: rules.defaults[mode] for name, rules in RULES.items() if mode in rules.defaults}
    for mode in ("scratch", "pretrained")
)
VARYING_DEFAULTS = sorted(name for name, rules in RULES.items() if rules.varies or rules.kept)
KEPT_DEFAULTS = sorted(name for name, rules in RULES.items() if rules.kept)


def rules_with(method: Method) -> dict[str, Rules]:
    """The rules of every flag that a run of this method has."""
    return {**RULES, **{name: each.rules for name, each in settings_of(method.Settings).items()}}


def flags_of(*modes: str) -> list[str]:
    return [name for name, rules in RULES.items() if rules.mode in modes]


def out_of_mode(values: Mapping[str, Any]) -> dict[str, str]:
    """The flags that belong to another kind of run than one with these values, each with what to tell its user."""
    if values.get("model_name_or_path"):
        found = dict.fromkeys(flags_of("scratch", "gpt2"), "applies only to models trained from scratch. Leave it out.")
        unused = [] if values.get("use_peft") else flags_of("lora")
        return found | dict.fromkeys(unused, "has no effect without --use_peft. Add that, or leave it out.")
    fault = "applies only with --model_name_or_path. Name a model, or leave it out."
    found = dict.fromkeys(flags_of("pretrained", "lora"), fault)
    unused = flags_of("gpt2") if values.get("model_config") else []
    return found | dict.fromkeys(unused, "shapes the built-in GPT-2. With --model_config, set it in that file.")


def shown_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The recorded flags that a reader of a run's results needs most."""
    names = [name for name, rules in RULES.items() if rules.shown == "always"]
    own = (name for name in _OWN if RULES[name].shown == "if set")
    names += [name for name in own if settings.get(name) not in (_OWN[name].default, RULES[name].neutral)]
    names += [
        name for name, rules in LIBRARY_FLAGS.items() if rules.shown == "if set" and settings[name] != rules.neutral
    ]
    names += ["max_steps" if settings["max_steps"] > 0 else "num_train_epochs"]
    unused = out_of_mode(settings)
    return {name: settings[name] for name in names if name not in unused and settings.get(name) is not None}
