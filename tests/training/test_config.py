import pytest
from torch.torch_version import TorchVersion

from hf_cot.training import parse_config
from tests.support import REPOSITORY, TINY_MODEL, cli, refusal, snapshot, train, train_words


def test_a_pretrained_model_gets_the_settings_of_appendix_d8():
    config = parse_config(["--model_name_or_path", "a/b", "--use_peft", "--dataset_name", "d", "--use_cpu"])
    lora, args = config.model, config.trainer
    assert (lora.lora_r, lora.lora_alpha, lora.lora_dropout) == (16, 16, 0)
    assert (args.learning_rate, args.lr_scheduler_type, args.get_warmup_steps(1000)) == (2e-5, "cosine", 30)
    assert (args.per_device_train_batch_size, args.max_length, args.num_train_epochs, args.weight_decay) == (
        4,
        None,
        1,
        0,
    )
    assert not args.bf16
    assert not args.gradient_checkpointing


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_as_people_type_it_means_what_the_same_flags_mean(tmp_path, encoding):
    text = "learning_rate: 1e-4\r\nsave_strategy: no\r\nn-layer: 010\r\nteacher_forcing: No\r\nrun_name:\r\nseed: 1\r\n"
    (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
    flags = "--learning_rate 0.0001 --save_strategy no --n_layer 10 --teacher_forcing false --seed 2"
    assert (
        parse_config([f"--config={tmp_path / 'a.yaml'}", "--seed", "2"]).settings
        == parse_config(flags.split()).settings
    )


def test_epochs_displace_the_default_number_of_steps():
    assert parse_config(["--num_train_epochs", "2"]).trainer.max_steps == -1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("learning_rte: 1", "Did you mean learning_rate?"),
        ("warmup_ratio: 0.1", "warmup_steps"),
        ("seed: 1\nseed: 2", "line 2 is not valid YAML: `seed` is set twice"),
        ("max_steps: 1\nmax-steps: 2", "`max-steps` is set twice"),
        ("max_steps: many", "must be a whole number"),
        ("reasoning: chain", "must be one of cot, direct"),
        ("reasoning:", "has no value"),
        ("seed:1", "a space after each colon"),
        ("seed: !!python/name:os.system", "not valid YAML"),
    ],
)
def test_a_bad_settings_file_is_named_with_its_cause(tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    message = refusal("train", "--config", tmp_path / "a.yaml")
    assert cause in message
    assert "a.yaml" in message


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--n_layers 4", "Did you mean n_layer?"),
        ("--n_embd 30", "not a multiple of --n_head"),
        ("--learning_rate nan", "above 0"),
        ("--max_steps 0", "1 or more"),
        ("--reasoning direct --noise_ratio 0.2", "never shows"),
        ("--reasoning direct --teacher_forcing false", "has none"),
        ("--use_peft", "only with --model_name_or_path"),
        ("--model_name_or_path {model} --dataset_name {math} --n_layer 3", "from scratch"),
        ("--model_name_or_path {model} --dataset_name {math} --optimizer muon --optim sgd", "no effect with Muon"),
        ("--model_name_or_path {model} --dataset_name {math} --lora_r 3", "without --use_peft"),
        ("--model_name_or_path {model} --dataset_name {math} --max_length 16", "All 24 training rows are longer"),
        ("--model_name_or_path {model} --dataset_name {graph}", "does not know"),
        ("--model_name_or_path {graph} --dataset_name {math}", "Could not load the tokenizer"),
        ("--model_name_or_path {model}", "needs --dataset_name"),
        ("--dataset_name {math}", "ordinary text"),
        ("--dataset_name /no/such/folder", "no dataset folder"),
        ("--dataset_name {graph} --chain_style alpaca", "no style"),
        ("--dataset_name {graph} --atomic_share 0.001", "would never be trained"),
        ("--report_to no_such_tracker", "not installed"),
        ("--torch_compile_backend nope", "torch has no"),
        ("--save_only_model", "not supported"),
        ("--dataloader_num_workers 2", "no data loader"),
        ("--max_steps 5 --num_train_epochs 2", "no effect beside --max_steps"),
        ("--lr_scheduler_type constant --warmup_steps 5", "constant_with_warmup"),
        ("--optimizer adamw --optim sgd --adam_beta1 0.5", "no effect with --optim sgd"),
        ("--hub_model_id a/b", "without --push_to_hub"),
        ("--method grpo --dropout 0.1", "would ignore --dropout"),
        ("--method latent {tuned} --pad_to_multiple_of 8", "would ignore --pad_to_multiple_of"),
        ("--method rejection {tuned} --router_aux_loss_coef 0.1", "would ignore --router_aux_loss_coef"),
        ("--method grpo {tuned} --router_aux_loss_coef 0.1", "not a Mixture-of-Experts"),
    ],
)
def test_bad_settings_get_one_message_and_leave_no_run(tmp_path, graph_folder, math_folder, text_model, flags, cause):
    tuned = f"--model_name_or_path {text_model} --dataset_name {math_folder}"
    flags = flags.format(graph=graph_folder, math=math_folder, model=text_model, tuned=tuned)
    assert cause in refusal(*train_words(tmp_path / "run", flags))
    assert not snapshot(tmp_path)


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ("--dataset_name a --dataset-name=b", "dataset_name"),
        ("--config a.yaml --config b.yaml", "config"),
        ("--lora_target_modules a --lora_target_modules b", "lora_target_modules"),
        ("--same_rows --no_same_rows", "same_rows"),
        ("--method grpo --beta 0.1 --beta 0.2", "beta"),
    ],
)
def test_a_flag_with_two_values_is_refused(flags, name):
    assert f"--{name} is given twice" in refusal("train", *flags.split())


def test_a_flag_that_only_repeats_itself_or_says_what_happens_anyway_is_taken():
    flags = "--seed 3 --seed 3 --do_train --dataloader_num_workers 0"
    assert parse_config(flags.split()).trainer.seed == 3


def test_steps_on_the_command_line_displace_the_epochs_of_a_file(tmp_path):
    (tmp_path / "a.yaml").write_text("num_train_epochs: 2")
    assert parse_config(["--config", str(tmp_path / "a.yaml"), "--max_steps", "7"]).trainer.max_steps == 7


@pytest.mark.parametrize(
    ("launch", "name"),
    [
        ("--use_deepspeed --zero_stage 3", "DeepSpeed"),
        ("--use_fsdp --fsdp_version 1", "FSDP 1"),
        ("--use_fsdp --fsdp_version 2 --use_parallelism_config --parallelism_config_tp_size 2", "parallelism_config"),
    ],
)
def test_a_launch_that_splits_the_model_in_another_way_is_refused(tmp_path, monkeypatch, launch, name):
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser
    from accelerate.utils import prepare_deepspeed_cmd_env, prepare_multi_gpu_env

    monkeypatch.setattr("accelerate.utils.launch.is_port_in_use", lambda port: False)
    args, *_ = _validate_launch_command(launch_command_parser().parse_args([*launch.split(), "script.py"]))
    args.deepspeed_fields_from_accelerate_config = ""  # as with no config file
    environment = prepare_deepspeed_cmd_env(args)[1] if args.use_deepspeed else prepare_multi_gpu_env(args)
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    assert name in refusal("train", "--output_dir", tmp_path)
    assert not snapshot(tmp_path)


def test_a_start_that_failed_does_not_block_the_corrected_command(tmp_path, graph_folder):
    flags = f"{TINY_MODEL} --max_steps 1 --dataset_name {graph_folder} --optimizer adamw"
    assert "no optimiser" in refusal(*train_words(tmp_path, flags, "--optim_args", "nonsense"))
    assert "test_ood" in train(tmp_path, flags).out


def test_an_edited_model_config_is_another_run(tmp_path, graph_folder):
    words = train_words(tmp_path / "run", f"--max_steps 1 --dataset_name {graph_folder} --model_config {tmp_path}")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2", "n_embd": 12, "n_layer": 1}')
    assert cli(*words).code == 0
    (tmp_path / "config.json").write_text('{"model_type": "gpt2", "n_embd": 12, "n_layer": 2}')
    assert "--model_config_hash was" in refusal(*words)


def test_no_token_reaches_a_file(tmp_path, graph_folder):
    train(tmp_path, f"{TINY_MODEL} --max_steps 1 --dataset_name {graph_folder} --hub_token hf_not_a_real_token")
    assert not [path for path, content in snapshot(tmp_path).items() if b"hf_not_a_real_token" in content]


@pytest.mark.parametrize("name", ["ddp", "fsdp"])
def test_accelerate_reads_the_launch_configs(name):
    from accelerate.commands.config.config_args import load_config_from_file

    config = load_config_from_file(str(REPOSITORY / f"recipes/accelerate/{name}.yaml"))
    assert config.distributed_type == {"ddp": "MULTI_GPU", "fsdp": "FSDP"}[name]


def test_tuning_under_an_fsdp_that_would_not_reduce_the_heads_gradients_is_refused(
    text_model, math_folder, tmp_path, monkeypatch
):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    monkeypatch.setenv("FSDP_VERSION", "2")
    monkeypatch.setattr("torch.__version__", TorchVersion("2.11.0+cu130"))
    flags = "--model_name_or_path", text_model, "--dataset_name", math_folder, "--output_dir", tmp_path
    assert "needs torch 2.13" in refusal("train", *flags)
