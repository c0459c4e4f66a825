"""`--method robust`, and its two baselines: TRL's `dft` loss, and the clean rows alone."""

from copy import deepcopy

import datasets
import pytest
import torch
import torch.nn.functional as F
from trl import SFTConfig, SFTTrainer

import hf_cot
from hf_cot.hub.model_card import model_card
from hf_cot.methods.robust import token_weights
from hf_cot.store.study import open_study
from tests.methods import plain
from tests.methods.test_losses import TINY, assert_same, gradients, one_step, shake
from tests.support import REPOSITORY, TINY_MODEL, read, refusal, train, train_words, weights

SHORT = f"{TINY_MODEL} --use_cpu --max_steps 4 --eval_strategy no --max_eval_samples 2"


@pytest.mark.parametrize("start", ["gpt2", "direct", "coupled", "rope", "lora"])
def test_robust_has_the_loss_and_gradients_of_a_plain_implementation(
    make_trainer, hops_folder, math_folder, text_model, start
):
    scratch = f"{TINY} --dataset_name {hops_folder} --noise_ratio 0.5 --noise_target both"
    flags = {
        "gpt2": scratch,
        "direct": f"{scratch} --reasoning direct",
        "coupled": f"{scratch} --chain_style coupled",
        "rope": scratch.replace("--n_embd 16 --n_head 2", f"--model_config {REPOSITORY}/recipes/models/rope.json"),
        "lora": f"--model_name_or_path {text_model} --use_peft --dataset_name {math_folder} --max_steps 12",
    }
    trainer = make_trainer(f"--method robust --doubt_below 1 --doubt_span 2 --plain_steps 0 {flags[start]}")
    shake(trainer.model)
    rows, loss, found = one_step(trainer, 5)
    [batch], count = trainer.get_batch_samples()
    losses, kinds, given = [], set(), []
    for index, (prompt, written) in enumerate(rows):
        ids = torch.tensor([prompt + written[:-1]])
        moved = {"position_ids": batch["position_ids"][None, index, : ids.shape[1]]} if start == "coupled" else {}
        logits = trainer.model(ids, attention_mask=torch.ones_like(ids), **moved).logits[0, len(prompt) - 1 :]
        kinds.add(is_fact := start != "lora" and len(prompt) == 2 + (start == "coupled"))
        own = [1.0] * len(written) if is_fact else plain.robust_weights(logits, written, 1, 2)
        losses.append(F.cross_entropy(logits, torch.tensor(written), reduction="none") @ torch.tensor(own))
        given += own
    assert kinds == ({False} if start == "lora" else {False, True})
    assert min(given) < 0.7
    assert_same(trainer, loss, found, sum(losses) / count)


def test_a_doubted_token_takes_the_weight_of_a_few_after_it_and_not_of_a_long_chain():
    margins = torch.zeros(1, 200).index_fill(1, torch.tensor(3), 12.0)
    assert token_weights(margins, margins, 0.1, 4)[0].round(decimals=3).tolist() == [1] * 3 + [0] * 5 + [1] * 192
    assert token_weights(margins, margins, 0.1, 0)[0].round(decimals=3).tolist() == [1] * 3 + [0] + [1] * 196
    assert token_weights(margins, margins, 0.1, 1000)[0].round(decimals=3).tolist() == [1] * 3 + [0] * 197
    assert token_weights(*torch.full((2, 1, 1), 1e4), 0.1, 4).tolist() == [[0]]


def test_a_model_that_knows_nothing_doubts_no_more_in_a_larger_vocabulary():
    def mean_weight(vocabulary):
        losses = -torch.randn(8, vocabulary, generator=torch.Generator().manual_seed(0)).log_softmax(1)
        return token_weights(losses, losses - losses.amin(1, keepdim=True), 0.1, 4).mean()

    assert 0.5 < mean_weight(200) < mean_weight(2000) < mean_weight(50_000)


def test_a_short_run_keeps_enough_plain_steps_to_learn_the_form(make_trainer, hops_folder):
    flags = f"--method robust --n_embd 16 --dataset_name {hops_folder} --max_steps"
    assert [make_trainer(f"{flags} {steps}").plain_steps for steps in (1, 40, 200, 1400)] == [0, 20, 50, 140]


def test_the_first_steps_are_those_of_sft_and_a_longer_run_has_no_more_of_them(hops_folder, tmp_path):
    flags = f"{SHORT} --dataset_name {hops_folder} --learning_rate 0.05 --save_steps 1 --save_total_limit 0"
    flags += " --lr_scheduler_type constant_with_warmup"
    train(tmp_path / "sft", flags)
    robust = f"{flags} --method robust --doubt_below 1"
    train(tmp_path / "robust", robust)
    at_2, at_3 = ([weights(tmp_path / run / f"checkpoint-{step}") for run in ("sft", "robust")] for step in (2, 3))
    torch.testing.assert_close(*at_2, atol=0, rtol=0)
    assert not torch.equal(*(each["transformer.wte.weight"] for each in at_3))
    train(tmp_path / "robust", robust, "--max_steps", 10)
    train(tmp_path / "unbroken", robust, "--plain_steps", 2, "--max_steps", 10)
    torch.testing.assert_close(weights(tmp_path / "robust"), weights(tmp_path / "unbroken"), atol=0, rtol=0)


def test_dft_from_scratch_is_that_of_trl(make_trainer, hops_folder, tmp_path):
    trainer = make_trainer(f"--loss_type dft {TINY} --dataset_name {hops_folder}")
    shake(trainer.model)
    rows, loss, found = one_step(trainer, 0)
    model = type(trainer.model)(deepcopy(trainer.model.config))
    model.load_state_dict(trainer.model.state_dict())
    table = [{"input_ids": prompt + written, "labels": [-100] * len(prompt) + written} for prompt, written in rows]
    options = {"use_cpu": True, "bf16": False, "report_to": [], "dataset_kwargs": {"skip_prepare_dataset": True}}
    args = SFTConfig(tmp_path / "trl", loss_type="dft", **options)
    stock = SFTTrainer(
        model, args, train_dataset=datasets.Dataset.from_list(table), processing_class=trainer.vocabulary
    )
    expected = stock.compute_loss(model, stock.data_collator(table))
    torch.testing.assert_close(loss, expected.detach(), atol=1e-5, rtol=1e-4)
    torch.testing.assert_close(found, gradients(model, expected), atol=2e-5, rtol=1e-3)


def test_clean_rows_only_trains_on_the_rows_that_noise_left(make_trainer, hops_folder, math_folder, text_model):
    for flags in (
        f"{TINY} --dataset_name {hops_folder}",
        f"--model_name_or_path {text_model} --dataset_name {math_folder}",
    ):
        noisy, clean = (make_trainer(f"{flags} --noise_ratio 0.5 {more}") for more in ("", "--clean_rows_only"))
        true = make_trainer(flags)
        unchanged = [one for one, other in zip(noisy.encoded_rows, true.encoded_rows, strict=True) if one == other]
        assert list(clean.encoded_rows) == unchanged
        assert len(clean.train_dataset) == len(unchanged) < len(noisy.train_dataset)


def test_the_baselines_say_what_they_are_and_are_not_taken_for_the_papers_training(graph_folder, tmp_path):
    flags = f"{SHORT} --max_steps 1 --dataset_name {graph_folder} --noise_ratio 0.2"
    for name, more in {"sft": "", "dft": "--loss_type dft", "clean": "--clean_rows_only"}.items():
        train(tmp_path / name, f"{flags} {more}")
    sft, dft, clean = (hf_cot.load_run(tmp_path / name).record for name in ("sft", "dft", "clean"))
    assert [run.is_plain for run in (sft, dft, clean)] == [True, False, False]
    assert read(clean.folder / "train_results.json")["train_rows"] == sft.train_rows - sft.dataset["noise"]["rows"]
    assert not open_study(tmp_path).warnings
    cards = [model_card(run, "owner/run", False) for run in (sft, dft, clean)]
    assert ["loss_type" in card for card in cards] == [False, True, False]
    assert [f"The {clean.train_rows} that are clean" in card for card in cards] == [False, False, True]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--clean_rows_only", "noise changed no row"),
        ("--clean_rows_only --noise_ratio 1", "changed every chain"),
        ("--loss_type dft --teacher_forcing false", "Leave one out"),
        ("--method robust --loss_type dft", "would ignore --loss_type"),
        ("--method robust --doubt_below 0", "above 0"),
        ("--method robust --plain_steps 1000", "leaves none"),
    ],
)
def test_what_cannot_work_is_refused(flags, cause, hops_folder, tmp_path):
    assert cause in refusal(*train_words(tmp_path, f"--dataset_name {hops_folder} {flags}"))
