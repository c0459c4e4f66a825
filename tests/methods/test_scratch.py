import json

import pytest
import torch
from torch.overrides import TorchFunctionMode
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments

from hf_cot.training import load_training_data, parse_config
from hf_cot.training.muon import MOMENTUM, MuonAdamW, orthogonalise
from tests.support import SMALL_GRAPH, TINY_MODEL, cli, history, read, refusal, train, train_words, weights


@pytest.fixture
def trainer_for(graph_folder, tmp_path):
    def build(flags):
        flags = f"{TINY_MODEL} --dataset_name {graph_folder} --eval_strategy no --save_strategy no {flags}"
        config = parse_config(train_words(tmp_path, flags)[1:])
        return config.method.trainer(config, load_training_data(config).chains, None)

    return build


def batch_at(trainer, step):
    trainer.state.global_step = step
    return trainer.get_batch_samples()[0][0]


def losses(entries):
    return [entry["loss"] for entry in entries if "loss" in entry]


@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_training_follows_the_stock_trainer_on_the_same_batches(trainer_for, tmp_path, architecture):
    flags = "--use_cpu --optimizer adamw --max_steps 12 --logging_steps 1 --lr_scheduler_type cosine"
    if architecture == "llama":
        shape = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        (tmp_path / "llama.json").write_text(json.dumps({"model_type": "llama", **shape}))
        config = parse_config([*flags.split(), "--model_config", str(tmp_path / "llama.json"), "--warmup_steps", "2"])
        config.trainer.output_dir, config.trainer.per_device_train_batch_size = str(tmp_path), 16
        ours = config.method.trainer(config, load_training_data(config).chains, None)
    else:
        ours = trainer_for(flags)
    rows = []
    for step in range(12):
        batch = batch_at(ours, step)
        ids = torch.nn.functional.pad(batch["input_ids"], (0, 1))
        labels = torch.nn.functional.pad(batch["targets"], (1, 0), value=-100)
        rows += [{"input_ids": row, "labels": wanted} for row, wanted in zip(ids, labels, strict=True)]
    ours.model.save_pretrained(tmp_path / "start")
    ours.train_or_resume()

    shared = {"max_steps": 12, "logging_steps": 1, "lr_scheduler_type": "cosine", "warmup_steps": 2, "use_cpu": True}
    shared |= {name: getattr(ours.args, name) for name in ("learning_rate", "weight_decay")}
    args = TrainingArguments(tmp_path / "stock", 16, train_sampling_strategy="sequential", save_strategy="no", **shared)
    stock = Trainer(AutoModelForCausalLM.from_pretrained(tmp_path / "start"), args, train_dataset=rows)
    stock.train()
    assert losses(ours.history) == pytest.approx(losses(stock.state.log_history), abs=1e-5)
    torch.testing.assert_close(ours.model.state_dict(), stock.model.state_dict(), atol=2e-4, rtol=0)


def test_the_compiled_static_path_trains_the_same_model_with_one_graph(graph_folder, tmp_path):
    from torch._dynamo.utils import counters

    flags = f"{TINY_MODEL} --use_cpu --n_layer 2 --max_steps 8 --logging_steps 1 --dataset_name {graph_folder}"
    train(tmp_path / "eager", flags)
    counters.clear()
    train(tmp_path / "compiled", flags, "--torch_compile", "--torch_compile_backend", "aot_eager")
    assert counters["stats"]["unique_graphs"] == 1
    assert not counters["graph_break"]
    assert losses(history(tmp_path / "compiled")) == pytest.approx(losses(history(tmp_path / "eager")), abs=1e-4)
    assert weights(tmp_path / "compiled").keys() == weights(tmp_path / "eager").keys()


def test_the_static_path_reads_no_value_back_between_logs(trainer_for):
    trainer = trainer_for("--use_cpu --max_steps 6 --logging_steps 100 --torch_compile --torch_compile_backend eager")
    reads = []

    class Watch(TorchFunctionMode, TrainerCallback):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in ("item", "tolist", "numpy", "nonzero", "__bool__", "__int__", "__float__", "cpu"):
                reads.append(function.__name__)
            return function(*args, **(kwargs or {}))

        def on_step_end(self, args, state, control, **kwargs):
            if state.global_step == 2:
                self.__enter__()
            if state.global_step == 5:
                torch.ones(1).item()  # the watch itself works
                self.__exit__(None, None, None)

    trainer.add_callback(Watch())
    with torch.compiler.set_stance("force_eager"):
        trainer.train_or_resume()
    assert reads == ["item"]


@pytest.mark.parametrize(("share", "expected"), [(0.25, 0.25), (0, 150 / 390)])
def test_the_share_of_atomic_facts(trainer_for, share, expected):
    trainer = trainer_for(f"--atomic_share {share}")
    atomic = torch.cat([(batch_at(trainer, step)["targets"] >= 0).sum(1) == 2 for step in range(195)])
    assert atomic.float().mean().item() == pytest.approx(expected)


def test_muon_groups_step_like_torchs_muon_and_the_rest_like_adamw():
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in ((8, 24), (24, 8), (8, 8), (5, 8))]
    ours, theirs = ([torch.nn.Parameter(weight.clone()) for weight in start] for _ in range(2))
    settings = {"lr": 0.01, "weight_decay": 0.1}
    optimizers = [
        MuonAdamW([{"params": ours[:3], "muon": True}, {"params": ours[3:]}], **settings),
        torch.optim.Muon(theirs[:3], momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(theirs[3:], **settings),
    ]
    for _ in range(5):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, before in zip(ours, theirs, start, strict=True):
        assert (mine - other).norm() < 0.03 * (other - before).norm()  # torch's iterates in bf16
    torch.testing.assert_close(ours[3], theirs[3])


def test_muon_takes_the_block_matrices_alone(trainer_for):
    trainer = trainer_for("--optimizer muon --n_layer 1")
    muon = {weight for group in trainer.create_optimizer().param_groups if group["muon"] for weight in group["params"]}
    names = {name.removeprefix("transformer.h.0.") for name, w in trainer.model.named_parameters() if w in muon}
    assert names == {"attn.c_attn.weight", "attn.c_proj.weight", "mlp.c_fc.weight", "mlp.c_proj.weight"}


def test_without_teacher_forcing_each_bridge_is_the_models_own(tmp_path):
    cli("data", "composition", "--out", tmp_path / "data", *SMALL_GRAPH, "--hops", 2, "--hops", 3)
    flags = f"{TINY_MODEL} --use_cpu --dataset_name {tmp_path / 'data'} --teacher_forcing false --max_steps 3"
    config = parse_config(train_words(tmp_path / "run", flags)[1:])
    trainer = config.method.trainer(config, load_training_data(config).chains, None)
    for weight in trainer.model.parameters():
        torch.nn.init.normal_(weight, std=0.5)
    batch = batch_at(trainer, 0)
    total = 0
    for ids, targets in zip(batch["input_ids"].tolist(), batch["targets"].tolist(), strict=True):
        gold = [token for token in targets if token >= 0]
        row = ids[: targets.index(gold[0]) + 1]
        for index, token in enumerate(gold):
            logits = trainer.model(torch.tensor([row])).logits[0, -1]
            total -= logits.log_softmax(0)[token]
            row.append(int(logits.argmax()) if index < len(gold) - 2 else token)
    torch.testing.assert_close(trainer.compute_loss(trainer.model, batch, torch.tensor(1)), total)
    train(tmp_path / "run", flags)
    assert read(tmp_path / "run/hf_cot_run.json")["finished"]


def test_offsets_cover_their_range_and_depend_on_the_step_alone(trainer_for):
    trainer, resumed = trainer_for("--position_offset 70"), trainer_for("--position_offset 70")
    offsets = [batch_at(trainer, step)["position_ids"][:, 0] for step in range(60)]
    assert set(torch.cat(offsets).tolist()) == set(range(71))
    assert torch.equal(batch_at(resumed, 59)["position_ids"][:, 0], offsets[59])
    assert trainer.model.config.n_positions == 70 + 5


@pytest.mark.parametrize("family", ["gpt2", "opt", "llama", "bloom"])
def test_offsets_train_later_positions_or_are_refused(graph_folder, tmp_path, family):
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 16}
    (tmp_path / "model.json").write_text(json.dumps({"model_type": family, "intermediate_size": 16, **shape}))
    flags = f"--dataset_name {graph_folder} --model_config {tmp_path / 'model.json'} --max_steps 2 --weight_decay 0"
    flags += " --eval_strategy no --max_eval_samples 2"
    if family in ("llama", "bloom"):
        assert "no absolute positions" in refusal(*train_words(tmp_path / "run", flags, "--position_offset", 4))
        return
    tables = []
    for offset in (0, 4):
        train(tmp_path / str(offset), flags, "--position_offset", offset)
        tables += [w[-16:] for name, w in weights(tmp_path / str(offset)).items() if "wpe" in name or "posit" in name]
    assert (tables[0] != tables[1]).any(1).tolist() == [True] * 9 + [False] * 7
    assert "needs 17 positions" in refusal(*train_words(tmp_path / "run", flags, "--position_offset", 12))


@pytest.mark.parametrize("rank", [3, 32])
def test_muons_steps_on_the_small_square_are_those_on_the_matrix(rank):
    torch.manual_seed(0)
    updates = torch.randn(2, 32, rank) @ torch.randn(2, rank, 128)
    x = updates.double() / updates.norm(dim=(1, 2), keepdim=True)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    assert (orthogonalise(updates) - x).norm() < 0.01 * x.norm()
