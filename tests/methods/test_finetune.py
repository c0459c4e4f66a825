import pytest
import torch
from datasets import Dataset, load_dataset
from peft import AutoPeftModelForCausalLM, PeftModel, get_peft_model_state_dict
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

import hf_cot
from tests.support import cli, history, read, refusal, save_text_model, sum_row, train, train_words, weights, write_sums


@pytest.fixture
def flags(math_folder, text_model):
    return f"--use_cpu --model_name_or_path {text_model} --dataset_name {math_folder} --max_new_tokens 24"


@pytest.mark.parametrize(
    "layout", ["", "--padding_free", "--packing", "--gradient_accumulation_steps 4", "--gradient_checkpointing"]
)
def test_full_batches_train_like_stock_sft_trainer_on_the_datasets_own_text(
    flags, math_folder, text_model, tmp_path, layout, monkeypatch
):
    monkeypatch.setattr("hf_cot.models.fast.matmul._FEWEST_WEIGHTS", 0)  # the path that a real model takes
    monkeypatch.setattr("hf_cot.models.fast.matmul._ONEDNN_IS_FASTER", True)
    rows = 6 if "accumulation" in layout else 1 if "packing" in layout else 24
    shared = "--max_steps 3 --warmup_steps 0 --learning_rate 1e-3 --logging_steps 1 --max_length 2048"
    train(tmp_path / "ours", f"{flags} {shared} --per_device_train_batch_size {rows} {layout}")

    text = Dataset.from_list(list(load_dataset(str(math_folder), "cot", split="train", cache_dir=str(tmp_path))))
    settings = {"max_steps": 3, "learning_rate": 1e-3, "logging_steps": 1, "lr_scheduler_type": "cosine"}
    args = SFTConfig(tmp_path / "stock", 24, bf16=False, use_cpu=True, save_strategy="no", **settings)
    stock = SFTTrainer(str(text_model), args, train_dataset=text)
    stock.train()
    for ours, theirs in zip(history(tmp_path / "ours"), stock.state.log_history[:3], strict=True):
        for key in ("loss", "grad_norm", "num_tokens"):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-4)
    torch.testing.assert_close(weights(tmp_path / "ours"), stock.model.state_dict(), atol=1e-4, rtol=0)


def test_an_adapter_with_muon_trains_like_stock_sft_trainer_with_torchs_muon(
    flags, math_folder, text_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("torch.Tensor.bfloat16", torch.Tensor.clone)  # torch's Muon then iterates in float32, like ours
    flags += " --use_peft --optimizer muon --per_device_train_batch_size 24 --max_new_tokens 1 --warmup_steps 0"
    flags += " --learning_rate 1e-3 --weight_decay 10 --lr_scheduler_type constant --save_steps 1 --save_total_limit 0"
    train(tmp_path / "ours", flags, "--max_steps", 1)
    base = AutoModelForCausalLM.from_pretrained(text_model)
    model, start = PeftModel.from_pretrained(base, tmp_path / "ours", is_trainable=True), weights(tmp_path / "ours")
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    muon = torch.optim.Muon(trained, lr=1e-3, weight_decay=10, adjust_lr_fn="match_rms_adamw")
    saved = torch.load(tmp_path / "ours/checkpoint-1/optimizer.pt")["state"]
    for weight, state in zip(trained, saved.values(), strict=True):
        muon.state[weight]["momentum_buffer"] = state["momentum"]

    train(tmp_path / "ours", flags, "--max_steps", 3)
    text = Dataset.from_list(list(load_dataset(str(math_folder), "cot", split="train", cache_dir=str(tmp_path))))
    settings = {"max_steps": 2, "lr_scheduler_type": "constant", "save_strategy": "no"}
    args = SFTConfig(tmp_path / "stock", 24, bf16=False, use_cpu=True, **settings)
    SFTTrainer(model, args, train_dataset=text, optimizers=(muon, None)).train()
    ours = weights(tmp_path / "ours")
    for name, theirs in get_peft_model_state_dict(model).items():
        assert (ours[name] - theirs).norm() < 1e-3 * (theirs - start[name]).norm()


@pytest.mark.parametrize("reasoning", ["cot", "direct"])
def test_a_model_whose_pad_is_its_eos_learns_to_answer_and_stop(flags, tmp_path, reasoning):
    train(
        tmp_path,
        f"{flags} --reasoning {reasoning} --max_steps 200 --learning_rate 1e-2 --per_device_train_batch_size 8",
    )
    results = read(tmp_path / "eval_results.json")
    assert (results["eval_test_n"], results["eval_test_cut_off"]) == (5, 0)
    run = hf_cot.load_run(tmp_path)
    assert sum(run.ask(sum_row(n)["question"]).answer == str(2 * n + 1) for n in range(3, 8)) >= 4
    for row in read(tmp_path / "predictions/test.jsonl"):
        assert row["output"].endswith(f"The answer is: {row['predicted_answer']}")
        assert len(row["predicted_steps"]) == (reasoning == "cot")


def test_rows_past_the_length_limit_are_left_out_counted_and_reported(flags, math_folder, text_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(text_model)
    rows = load_dataset(str(math_folder), "cot", split="train", cache_dir=str(tmp_path / "cache"))
    lengths = [len(tokenizer(row["prompt"] + row["completion"]).input_ids) + 1 for row in rows]
    limit = sorted(lengths)[10]
    too_long = sum(length > limit for length in lengths)
    outcome = train(tmp_path / "run", f"{flags} --max_steps 1 --max_length {limit}")
    assert f"{too_long} of 24 training rows are longer than {limit} tokens" in outcome.err
    results = read(tmp_path / "run/train_results.json")
    assert (results["train_rows_too_long"], results["train_rows"]) == (too_long, 24 - too_long)


def test_packing_is_refused_where_rows_would_read_each_other(math_folder, tmp_path):
    model = save_text_model(tmp_path / "bloom", "bloom")
    flags = f"--use_cpu --model_name_or_path {model} --dataset_name {math_folder} --packing"
    assert "read each other" in refusal(*train_words(tmp_path / "run", flags))


def test_a_test_prompt_past_the_models_positions_is_refused_before_training(tmp_path):
    write_sums(tmp_path / "train.jsonl", [0])
    (tmp_path / "test.jsonl").write_text(f'{{"question": "{"a cat " * 200}", "answer": "#### 1"}}')
    cli("data", "math", "--out", tmp_path / "data", "--train", tmp_path, "--test", tmp_path)
    model = save_text_model(tmp_path / "gpt2", "gpt2", max_position_embeddings=128)
    flags = f"--model_name_or_path {model} --dataset_name {tmp_path / 'data'}"
    assert "longer than the model's 128 positions" in refusal(*train_words(tmp_path / "run", flags))


def test_a_gsm8k_adapter_on_smollm2_loads_with_stock_peft_and_gives_the_saved_outputs(real_data, tmp_path):
    name, source = "HuggingFaceTB/SmolLM2-135M", real_data / "gsm8k"
    cli("data", "math", "--out", tmp_path / "data", "--train", source, "--test", source, "--limit", 20)
    flags = "--use_cpu --use_peft --max_steps 1 --warmup_steps 0 --learning_rate 1e-3 --per_device_train_batch_size 1"
    limits = "--max_eval_samples 2 --max_new_tokens 4"
    train(tmp_path / "run", f"{flags} {limits} --model_name_or_path {name} --dataset_name {tmp_path / 'data'}")

    adapted = {key.split(".")[-3] for key in weights(tmp_path / "run")}
    assert adapted == {f"{part}_proj" for part in ("q", "k", "v", "o", "gate", "up", "down")}
    model = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "run", dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run")
    for row in read(tmp_path / "run/predictions/test.jsonl"):
        batch = tokenizer(row["prompt"], return_tensors="pt")
        new = model.generate(**batch, max_new_tokens=4, do_sample=False)[0, batch.input_ids.shape[1] :]
        assert tokenizer.decode(new, skip_special_tokens=True) == row["output"]
    start = batch.input_ids[:, :8]
    tuned = model(start).logits
    with model.disable_adapter():
        assert not torch.allclose(tuned, model(start).logits, atol=1e-2)


def test_a_family_that_is_saved_under_other_names_resumes_with_its_trained_weights(math_folder, tmp_path):
    model = save_text_model(tmp_path / "neox", "gpt_neox")
    flags = f"--use_cpu --model_name_or_path {model} --dataset_name {math_folder} --max_new_tokens 1"
    flags += " --learning_rate 1e-2 --lr_scheduler_type constant"
    train(tmp_path / "unbroken", flags, "--max_steps", 6)
    for steps in (3, 6):
        train(tmp_path / "resumed", flags, "--max_steps", steps)
    torch.testing.assert_close(weights(tmp_path / "resumed"), weights(tmp_path / "unbroken"), atol=0, rtol=0)
