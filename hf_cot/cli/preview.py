"""The rows that `hf-cot data show` prints: what a model is given, and what it is trained to write."""

from dataclasses import replace
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import evenly_spaced
from hf_cot.data.folder import locate_dataset, read_dataset
from hf_cot.data.form_checks import check_form
from hf_cot.data.forms import writer_of
from hf_cot.data.thinking import thought_length
from hf_cot.plugins.form import Form
from hf_cot.plugins.task import Reasoning, StepsIn, check_style


def preview_rows(
    dataset: str,
    split: str,
    count: int,
    reasoning: Reasoning | None,
    style: str | None,
    form: Form,
    steps_in: StepsIn | None,
    tokenizer_name: str | None,
    trust_remote_code: bool,
) -> list[dict[str, Any]]:
    """`given` and `trained` are lists of tokens. Without a tokenizer, each holds its whole text."""
    data = read_dataset(locate_dataset(dataset)[0])
    require(split in data.splits, f"{dataset} has no split {split!r}. Choose from {', '.join(data.splits)}.")
    style = check_style(data.task, style or data.style)
    check_form(data := replace(data, run_style=style, form=form), style)
    task, has_one_mode = data.task, form.has_modes and split == "train"
    shown: list[dict[str, Any]] = []
    rows = []
    for row in evenly_spaced(data.splits[split], count).to_pylist():
        clean = row["clean_answer"] and " ".join([*row["clean_steps"], row["clean_answer"]])
        trained = writer_of(data.training_task, row).mode_of(row, "cot")
        modes: list[Reasoning] = [trained] if has_one_mode else ["cot", "direct"]
        for name in [reasoning] if reasoning else modes:
            prompt, completion = task.write(row, name, style)
            shown.append({"reasoning": name, "given": [prompt], "trained": [completion, " <eos>"], "clean": clean})
            rows.append(row)
    if tokenizer_name:
        from hf_cot.models.encoding import encode_rows
        from hf_cot.models.loading import load_tokenizer
        from hf_cot.models.symbols import check_symbols
        from hf_cot.models.thinking import own_block, switch_thinking_on
        from hf_cot.models.token_text import token_text
        from hf_cot.training.steps_in import chosen_place

        tokenizer = load_tokenizer(tokenizer_name, trust_remote_code=trust_remote_code)
        check_symbols(tokenizer, task.symbols(data.splits["train"], style), tokenizer_name)
        prompts, completions = ([row[part][0] for row in shown] for part in ("given", "trained"))
        data = replace(data, steps_in=chosen_place(data, steps_in, lambda: bool(own_block(tokenizer))))
        if data.steps_in == "thinking":
            switch_thinking_on(tokenizer)
        thoughts = [thought_length(data, *each) for each in zip(rows, completions, strict=True)]
        encoded = encode_rows(tokenizer, prompts, completions, style, thoughts=thoughts)
        for row, parts in zip(shown, encoded, strict=True):
            row["given"], row["trained"] = ([token_text(tokenizer, token) for token in ids] for ids in parts)
    return shown
