"""No code is fetched from the Hub, unless remote code is trusted."""

import json
import shutil
import sys

import pytest

from hf_cot.models.loading import load_model
from tests import support
from tests.support import needs_pinned, read, save_text_model, train_words

KERNEL = "kernels-community/flash-attn2"


@pytest.fixture
def asked(hub):
    """The path of every request to the Hub."""
    paths = []
    hub.fault = lambda method, path: paths.append(path)
    return paths


def with_config(model, folder, **changes):
    config = shutil.copytree(model, folder) / "config.json"
    config.write_text(json.dumps(read(config) | changes))
    return folder


def test_layers_are_not_swapped_for_the_hubs_when_training_begins(text_model):
    assert not load_model(str(text_model)).train().use_kernels


@needs_pinned("transformers")  # which installs `kernels`
def test_an_attention_from_the_hub_needs_trust(client, asked, text_model, math_folder, graph_folder, tmp_path):
    named = with_config(text_model, tmp_path / "named", attn_implementation=KERNEL)
    for words in (
        ("evaluate", text_model, "--dataset", math_folder, "--attn-implementation", "flash_attention_2"),
        train_words(
            "a", f"--attn_implementation {KERNEL} --model_name_or_path {text_model} --dataset_name {math_folder}"
        ),
        train_words("b", f"--model_config {named} --dataset_name {graph_folder}"),
    ):
        assert f"a kernel from the Hub ({KERNEL})" in client.refusal(*words)
    client.call(support.cli, "lens", named, "Ann has")
    assert not asked
    trusting = ("--attn-implementation", "flash_attention_2", "--trust-remote-code")
    client.refusal("evaluate", text_model, "--dataset", math_folder, *trusting)
    assert any("kernels-community" in path for path in asked)


def test_experts_that_would_fetch_their_kernel_later_are_refused(client, tmp_path):
    mixtral = save_text_model(tmp_path / "mixtral", "mixtral", num_key_value_heads=4, num_local_experts=2)
    named = with_config(mixtral, tmp_path / "named", experts_implementation="sonicmoe")
    assert "a kernel from the Hub (sonicmoe)" in client.refusal("lens", named, "Ann has")


def trains_gpt_neo(*words):
    assert "transformers.models.gpt_neo.modeling_gpt_neo" not in sys.modules
    return support.cli(*words)


def test_a_family_that_looks_for_a_kernel_as_it_is_imported_gets_none(client, asked, graph_folder, tmp_path):
    shape = {"hidden_size": 8, "num_heads": 2, "num_layers": 1, "attention_types": [[["global"], 1]]}
    (tmp_path / "neo.json").write_text(json.dumps({"model_type": "gpt_neo"} | shape))
    flags = (
        f"--model_config neo.json --max_steps 1 --max_eval_samples 2 --eval_strategy no --dataset_name {graph_folder}"
    )
    assert client.call(trains_gpt_neo, *train_words("run", flags)).code == 0
    assert not asked
