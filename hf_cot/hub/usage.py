"""How a run's card says to call its model, with stock transformers if that will do."""

from hf_cot.core.hub.names import step_revision
from hf_cot.data.card import fenced, literal
from hf_cot.plugins.task import CHAT
from hf_cot.store.runs import RunRecord

_COUPLED = (
    "**This model has coupled positions, so a plain `generate` gives wrong answers.** The `model` of `hf_cot.load_run` "
    "places its tokens by itself. With stock transformers, pass `position_ids` and an `attention_mask` as below. "
    "For another prompt, take them from the task's `positions` method. An output that runs on stays at the last one."
)


def _generating_lines(limit: int) -> list[str]:
    return [f"output = model.generate(**inputs, max_new_tokens={limit}, do_sample=False)"]


def _coupled_lines(positions: list[int], limit: int) -> list[str]:
    return [
        f"positions = {positions}  # of the prompt's tokens, and then of the output's",
        f"positions += positions[-1:] * {limit}",
        'output = inputs["input_ids"]',
        f"for _ in range({limit}):",
        "    position_ids = torch.tensor([positions[: output.shape[1]]])",
        "    logits = model(output, attention_mask=torch.ones_like(output), position_ids=position_ids).logits",
        "    output = torch.cat([output, logits[:, -1:].argmax(-1)], dim=1)",
        "    if output[0, -1] == tokenizer.eos_token_id:",
        "        break",
    ]


def _with_hf_cot(run: RunRecord, repo_id: str) -> list[str]:
    name = repo_id + (f"@{step_revision(run.checkpoint['step'])}" if run.checkpoint else "")
    example = run.dataset["example"]
    asked = repr(example["question"]) + (f", part={example['part']!r}" if "part" in example else "")
    lines = ["import hf_cot", "", f"run = hf_cot.load_run({name!r})", f"print(run.ask({asked}).output)"]
    warning = (
        f"**Answering needs hf_cot.** The weights load in stock transformers, but the method {literal(run.method)} "
        "runs them in a way of its own, so a plain `generate` may give other answers than were scored."
    )
    return [warning, fenced("\n".join(lines), "python")]


def usage(run: RunRecord, repo_id: str) -> list[str]:
    """The paragraphs of a card's section on it."""
    if run.dataset["example"].get("needs_hf_cot"):
        return _with_hf_cot(run, repo_id)
    where = repr(repo_id) + (f", revision={step_revision(run.checkpoint['step'])!r}" if run.checkpoint else "")
    if run.settings["use_peft"]:
        loader, imports = "AutoPeftModelForCausalLM", ["from peft import AutoPeftModelForCausalLM"]
        imports.append("from transformers import AutoTokenizer")
    else:
        loader, imports = "AutoModelForCausalLM", ["from transformers import AutoModelForCausalLM, AutoTokenizer"]
    encode = ['inputs = tokenizer(prompt, return_tensors="pt")']
    if run.settings["chain_style"] == CHAT:
        encode = [
            'messages = [{"role": "user", "content": prompt}]',
            'inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")',
        ]
    example = run.dataset["example"]
    limit = run.settings["max_new_tokens"] or example["max_new_tokens"]
    coupled = "positions" in example
    lines = [
        *(["import torch"] if coupled else []),
        *imports,
        "",
        f"tokenizer = AutoTokenizer.from_pretrained({where})",
        f"model = {loader}.from_pretrained({where}, use_kernels=False)",
        f"prompt = {example['prompt']!r}",
        *([f"# For the answer alone: prompt = {example['direct_prompt']!r}"] if run.form.has_modes else []),
        *encode,
        *(_coupled_lines(example["positions"], limit) if coupled else _generating_lines(limit)),
        'print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))',
    ]
    code = fenced("\n".join(lines), "python")
    rule = ["The rule is:", fenced(example["positions_rule"])] if example.get("positions_rule") else []
    return [_COUPLED, *rule, code] if coupled else [code]
