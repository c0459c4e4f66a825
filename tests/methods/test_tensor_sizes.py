"""No method makes a tensor of length x length or of length x vocabulary, in training or when it is asked."""

import json
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from hf_cot.analysis.audit.passages import Passage
from hf_cot.analysis.audit.reader import Reader
from hf_cot.models.fast.plans import IGNORED
from hf_cot.models.long import stretches
from hf_cot.models.runner import as_asked
from hf_cot.models.target_loss import LossRunner
from tests.support import checkpoint_activations, generated, save_text_model

LENGTH, STRETCH = 400, 128
TINY = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY |= {"num_key_value_heads": 1, "head_dim": 4, "max_position_embeddings": 512}


@pytest.fixture(autouse=True)
def _shorter(monkeypatch):
    monkeypatch.setattr(stretches, "LONGEST_WHOLE", 256)
    monkeypatch.setattr(stretches, "STRETCH", STRETCH)


class Shapes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        made = function(*args, **(kwargs or {}))
        self.seen.update(tuple(each.shape) for each in tree_leaves(made) if isinstance(each, torch.Tensor))
        return made


@contextmanager
def in_step_with_the_length(model):
    """No tensor has two large sides, and those that are kept for the backward pass do not add up to one."""
    vocabulary, kept = model.config.vocab_size, {}

    def keep(tensor):
        if type(tensor) is torch.Tensor:
            kept[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with Shapes() as shapes, torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        yield
    assert any(size >= LENGTH - 100 for shape in shapes.seen for size in shape)
    assert not [shape for shape in shapes.seen if sum(size > 256 or size == vocabulary for size in shape) > 1]
    large = [
        each.shape for each in kept.values() if sum(size >= STRETCH or size == vocabulary for size in each.shape) > 1
    ]
    assert not large


def step_and_ask(trainer):
    """Rows of unlike length, with latents where the method has them."""
    model, tokenizer = trainer.model, trainer.vocabulary
    trainer.state.global_step, trainer.current_gradient_accumulation_steps = 10_000, 1
    [batch], _ = trainer.get_batch_samples()
    example = max(trainer.encoded_rows, key=lambda each: len(each.prompt))
    filler = example.completion[-2]
    prompts = [[filler] * (length - len(example.prompt)) + example.prompt for length in (LENGTH - 100, LENGTH - 120)]
    is_looped = trainer.config.method.name == "looped"  # the length of its prompt is its number of loops
    rows = [
        (prompt, [filler] * (LENGTH - 10 * place - len(prompt)))
        for place, prompt in enumerate(as_asked(model, [example.prompt, example.prompt if is_looped else prompts[0]]))
    ]
    labelled = [{"input_ids": given + rest, "labels": [IGNORED] * len(given) + rest} for given, rest in rows]
    if "labels" in batch:
        batch = trainer.data_collator(labelled)
    else:
        ids, labels = (
            torch.nn.utils.rnn.pad_sequence([torch.tensor(row[name]) for row in labelled], True, fill)
            for name, fill in (("input_ids", 0), ("labels", IGNORED))
        )
        batch = {name: values[:2] for name, values in batch.items()}
        batch |= {"input_ids": ids[:, :-1].contiguous(), "targets": labels[:, 1:].contiguous()}
    with in_step_with_the_length(model):
        assert trainer.training_step(model, batch, torch.tensor(1)) > 0
    prompts = [example.prompt + prompt[: -len(example.prompt)] for prompt in prompts] if is_looped else prompts
    with in_step_with_the_length(model):
        generated(model, tokenizer, prompts if is_looped else as_asked(model, prompts), [2, 2], 2)


@pytest.mark.parametrize(
    "flags",
    [
        "--method sft --dropout 0.1",
        "--method sft --loss_type dft",
        "--method robust --plain_steps 0",
        "--method latent --latent_input soft --latent_steps 2 --dropout 0.1",
        "--method latent --latent_steps 1",
        "--method looped --dropout 0.1",
    ],
)
def test_from_scratch(make_trainer, hops_folder, flags):
    step_and_ask(
        make_trainer(f"{flags} --dataset_name {hops_folder} --n_embd 8 --n_head 2 --n_layer 1 --n_positions 512")
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    families = {"llama": {"attention_dropout": 0.1}, "gemma2": {"sliding_window": 50}}
    return {name: save_text_model(tmp_path_factory.mktemp(name), name, **TINY | own) for name, own in families.items()}


@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("llama", "--method sft"),
        ("llama", "--method sft --padding_free --gradient_checkpointing"),
        ("gemma2", "--method sft"),
        ("gemma2", "--method internalize"),
        ("llama", "--method latent --latents_per_step 2 --gradient_checkpointing"),
    ],
)
def test_with_lora(make_trainer, math_folder, models, family, flags):
    trainer = make_trainer(f"{flags} --model_name_or_path {models[family]} --use_peft --dataset_name {math_folder}")
    if "checkpointing" in flags:
        checkpoint_activations(trainer.model)
    step_and_ask(trainer)
    if family == "gemma2":
        reader = Reader(trainer.model, trainer.vocabulary, "alpaca", True, False)
        with in_step_with_the_length(trainer.model):
            assert reader.read([Passage("z" * LENGTH, " a cat", {0: [(0, 6)]}, 0)], print)[0]


def test_the_start_of_a_run_in_another_architecture(make_trainer, hops_folder, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TINY | {"model_type": "mistral", "sliding_window": 50}))
    trainer = make_trainer(f"--model_config {tmp_path}/config.json --dataset_name {hops_folder}")
    step_and_ask(trainer)
    ids = torch.randint(3, 8, (8, LENGTH))
    model = type(trainer.model)(trainer.model.config)
    with in_step_with_the_length(model):
        assert LossRunner(model, False, {"input_ids": ids, "targets": ids}).is_packed
