"""What somebody without hf_cot does with a repo. These run in the client's process."""

import io
import re
from contextlib import redirect_stdout


def rows(name, config=None, split="train", streaming=False):
    from datasets import load_dataset

    return list(load_dataset(str(name), config, split=split, streaming=streaming))


def logits(name, revision=None, adapter=False, prompt="e1 r1 r2"):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = (AutoPeftModelForCausalLM if adapter else AutoModelForCausalLM).from_pretrained(name, revision=revision)
    tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
    return model.eval()(**tokenizer(prompt, return_tensors="pt")).logits.tolist()


def generated(name, prompt, tokens):
    from transformers import pipeline

    return pipeline("text-generation", name)(prompt, max_new_tokens=tokens, do_sample=False)[0]["generated_text"]


def snippet_output(card):
    import runpy
    from pathlib import Path

    Path("snippet.py").write_text(re.search(r"(`{3,})python\n(.*?)\n\1", card, re.DOTALL)[2])
    with redirect_stdout(io.StringIO()) as printed:
        runpy.run_path("snippet.py")
    return printed.getvalue()
