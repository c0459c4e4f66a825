import pytest
import torch
from datasets import load_dataset
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

from hf_cot import HfCotError, Task, format_cot, format_direct, register_task
from hf_cot.plugins.task import Reading

CHAIN = {"task": "composition", "style": "symbols", "question": "e1 r1 r2", "steps": ["e2"], "answer": "e3"}
SUM = {"task": "math", "style": "alpaca", "question": "2+2?", "steps": ["2+2=4."], "answer": "4"}


def test_graph_rows_are_written_as_in_the_paper():
    assert format_cot(CHAIN) == {"prompt": "e1 r1 r2", "completion": " e2 e3"}
    assert format_direct(CHAIN) == {"prompt": "e1 r1 r2", "completion": " e3"}


def test_only_cot_is_told_to_think_step_by_step():
    assert format_cot(SUM)["prompt"] == format_direct(SUM)["prompt"] + " Let's think step by step."
    assert format_cot(SUM)["completion"] == " 2+2=4.\nThe answer is: 4"
    assert format_direct(SUM)["completion"] == " The answer is: 4"


@pytest.mark.parametrize(("row", "style", "cause"), [({"question": "q"}, None, "`task`"), (CHAIN, "alpaca", "symbols")])
def test_a_row_or_style_that_cannot_be_written_is_named(row, style, cause):
    with pytest.raises(HfCotError, match=cause):
        format_cot(row, style=style)


@pytest.mark.parametrize("formatter", [format_cot, format_direct])
def test_stock_sft_trainer_trains_on_the_completion_and_the_eos(trained, formatter, tmp_path):
    chains = load_dataset(str(trained / "data"), split="test_ood", cache_dir=str(tmp_path))
    tokenizer = AutoTokenizer.from_pretrained(trained / "cot")
    args = SFTConfig(tmp_path, bf16=False, use_cpu=True, gradient_checkpointing=False, max_steps=1, save_strategy="no")
    trainer = SFTTrainer(str(trained / "cot"), args, train_dataset=chains.map(formatter), processing_class=tokenizer)
    for chain, row in zip(chains, trainer.train_dataset, strict=True):
        wanted = chain["entities"][1:] if formatter is format_cot else chain["entities"][-1:]
        assert tokenizer.convert_ids_to_tokens([token for token in row["labels"] if token >= 0]) == [*wanted, "<eos>"]
    assert torch.tensor(trainer.train().training_loss).isfinite()


def test_a_registered_task_is_formatted_and_cannot_displace_another(registry):

    class Shout(Task):
        name, styles = "shout", ("loud",)

        def write(self, row, reasoning, style):
            return row["question"], row["answer"].upper()

        def read(self, output, style):
            return Reading([], output.lower())

    register_task(Shout())
    assert format_cot({"task": "shout", "style": "loud", "question": "q", "answer": "a"})["completion"] == "A"
    Shout.name = "math"
    with pytest.raises(HfCotError, match="exists already"):
        register_task(Shout())
