import numpy as np
import pytest
from tokenizers import processors

from hf_cot.data.chains import write_rows
from hf_cot.models.encoding import encode_prompts, encode_rows
from hf_cot.models.symbols import encode_words, symbol_tokenizer
from hf_cot.tasks.composition.builder import CompositionSettings, build_composition
from hf_cot.training.examples import Example, Examples
from tests.support import text_tokenizer


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A </s>"])
@pytest.mark.parametrize(("prompt", "completion"), [("Ann has", " 3 pens"), ("Ann ha", "s 3 pens")])
def test_training_and_evaluation_see_the_same_prompt_with_one_bos(template, prompt, completion):
    tokenizer = text_tokenizer()
    specials = [("<s>", 0), ("</s>", 1)]
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(template, special_tokens=specials)
    [(given, written)] = encode_rows(tokenizer, [prompt], [completion])
    assert [given] == encode_prompts(tokenizer, [prompt])
    assert (tokenizer.decode(given), tokenizer.decode(written)) == (f"<s>{prompt}", f"{completion}</s>")


@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_the_training_tensors_hold_what_the_tokenizer_gives(reasoning):
    data = build_composition(CompositionSettings(20, 5, 4, 0.3, ratio=(1.0,), hops=(2, 3)))
    tokenizer = symbol_tokenizer(data.task.symbols(data.splits["train"], "symbols"))
    texts = write_rows(data.task, data.splits["train"].to_pylist(), reasoning, "symbols")
    examples = Examples.of([Example(*pair) for pair in encode_words(tokenizer, *texts)])
    batch = examples.padded(np.arange(len(examples)), examples.width, tokenizer.pad_token_id)
    for ids, targets, (given, written) in zip(*batch.values(), encode_rows(tokenizer, *texts), strict=True):
        padding = len(ids) + 1 - len(given + written)
        assert ids.tolist() == given + written[:-1] + [tokenizer.pad_token_id] * padding
        assert targets.tolist() == [-100] * (len(given) - 1) + written + [-100] * padding
