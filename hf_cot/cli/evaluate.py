"""`hf-cot evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hf_cot.cli.options import Json, TrustRemoteCode
from hf_cot.cli.output import print_json, print_scores
from hf_cot.errors import require

_CONFIG_KEYS = (
    "model",
    "dataset",
    "reasoning",
    "style",
    "max_samples",
    "max_new_tokens",
    "batch_size",
    "hops_at_once",
    "attn_implementation",
    "out",
)


def _read_config(context: typer.Context, path: Path | None) -> None:
    if path is None:
        return
    from hf_cot.yaml_files import read_yaml

    settings = {str(key).replace("-", "_"): value for key, value in read_yaml(path.expanduser()).items()}
    for key, value in settings.items():
        require(key in _CONFIG_KEYS, f"{path}: unknown key `{key}`. An evaluation takes {', '.join(_CONFIG_KEYS)}.")
        require(isinstance(value, str | None), f"{path}: `{key}` takes one value. Mend it.")
    context.default_map = {key: value for key, value in settings.items() if value is not None}


def evaluate(
    model: Annotated[str, typer.Argument(help="A run, a checkpoint, a model folder or ID[@REVISION].")],
    dataset: Annotated[
        str | None, typer.Option(help="A folder or ID[:VARIANT][@REVISION]. Default: the run's.")
    ] = None,
    reasoning: Annotated[
        Literal["cot", "direct"] | None, typer.Option(help="The prompt for a model that is no run. Default: cot.")
    ] = None,
    style: Annotated[str | None, typer.Option(help="Its style, such as chat. Default: the dataset's.")] = None,
    max_samples: Annotated[int | None, typer.Option(min=1, help="Rows of each split. Default: all.")] = None,
    max_new_tokens: Annotated[int | None, typer.Option(min=1, help="Default: the run's, or the task's.")] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Default: the run's, or 32.")] = None,
    hops_at_once: Annotated[
        int | None, typer.Option(min=1, help="Ask a graph's questions in parts of so many hops.")
    ] = None,
    attn_implementation: Annotated[
        Literal["eager", "sdpa", "flash_attention_2", "flash_attention_3", "flex_attention"] | None,
        typer.Option(help="The attention kernel. Default: the model's, or eager for a run that was trained so."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="Default: under RUN/evaluations or outputs/evaluations.")] = None,
    config: Annotated[
        Path | None, typer.Option(is_eager=True, callback=_read_config, help="A YAML file of `model` and these flags.")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Let a model write its own chains, score them by split, and save the predictions."""
    from hf_cot.evaluation.saved_runs import evaluate_model, evaluate_run
    from hf_cot.hub.names import model_name
    from hf_cot.hub.pull import pulled_run
    from hf_cot.models.saved import belongs_to_run, open_weights

    name_on_hub = model_name(model)
    # hf_cot pushes under an owner, so a single word is no run on the Hub.
    folder = ("/" in model and pulled_run(model)) or Path(model).expanduser()
    options = max_samples, max_new_tokens, batch_size, out and out.expanduser(), trust_remote_code
    has_weights = any((folder / name).is_file() for name in ("config.json", "adapter_config.json"))
    on_hub = name_on_hub is not None
    if belongs_to_run(folder) or not (has_weights or on_hub):
        trained = open_weights(folder).settings
        for flag, given, own in (("reasoning", reasoning, "reasoning"), ("style", style, "chain_style")):
            require(given in (None, trained[own]), f"{model} was trained with {trained[own]}. Leave out --{flag}.")
        evaluation, saved_in = evaluate_run(folder, dataset, *options, hops_at_once, attn_implementation)
    else:
        require(not hops_at_once, f"--hops-at-once is for runs on a graph, and {model} is no run. Leave it out.")
        cause = f"{model} is not an hf_cot run" if has_weights or "/" in model else f"There is no run folder {model}"
        require(dataset, f"{cause}. Check the path or, to evaluate any other model, name a dataset with --dataset.")
        name = str(folder.resolve()) if has_weights else model
        evaluation, saved_in = evaluate_model(name, str(dataset), reasoning, style, *options, attn_implementation)
    if as_json:
        print_json(evaluation.metrics)
    else:
        print_scores(model, evaluation.metrics)
        print(f"\nScores and predictions: {saved_in}")
