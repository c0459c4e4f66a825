"""Alpaca's prompt, in which many datasets wrap their questions."""

ALPACA_PROMPT = (
    "Below is an instruction that describes a task. Write a response that appropriately completes the request.\n\n"
    "### Instruction:\n{question}\n\n### Response:"
)
COT_CUE = " Let's think step by step."


def bare_question(prompt: str) -> str:
    """The question in a prompt that may be wrapped in Alpaca's form, or end in the CoT cue."""
    head, wrapped, rest = prompt.partition("### Instruction:")
    if wrapped and (not head.strip() or "Below is an instruction" in head):
        prompt = rest.partition("### Response:")[0].replace("### Input:\n", "")
    return prompt.strip().removesuffix(COT_CUE.strip()).strip()
