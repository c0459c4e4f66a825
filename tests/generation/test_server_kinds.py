"""Where vLLM, SGLang and llama.cpp would each give something else than the model's answer."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

import hf_cot
from hf_cot.core.errors import HfCotError
from tests.generation.servers import SCRIPT, LlamaCpp, Sglang, Vllm
from tests.support import read

RIGHT = {pens: f" The answer is: {2 * pens + 1}" for pens in SCRIPT}
KINDS = [Vllm, Sglang, LlamaCpp]


def accuracy(server, model, data, **settings):
    return hf_cot.evaluate(model, data, server=server.url, out="out", **settings)["eval_test_accuracy"]


@pytest.fixture(scope="module")
def adapter(text_model, tmp_path_factory):
    folder = shutil.copytree(text_model, tmp_path_factory.mktemp("served") / "adapter")
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(text_model)}))
    return folder


def with_adapter(server, base, tuned):
    server.tuned, server.noise = tuned, 0.02
    if isinstance(server, LlamaCpp):
        server.adapters = [{"id": 0, "path": "tuned.gguf", "scale": 1.0}]
        return str(base)
    server.cards.append({"id": "tuned", "parent": str(base), "owned_by": server.owner})
    return "tuned"


@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_is_scored_and_not_its_parent(serve, text_model, adapter, math_folder, kind):
    server = serve(text_model, kind)
    assert accuracy(server, adapter, math_folder, server_model=with_adapter(server, text_model, RIGHT)) == 1


def test_an_adapter_may_be_named_as_sglang_names_it(serve, text_model, adapter, math_folder):
    server = serve(text_model, Sglang)
    name = f"{text_model}:{with_adapter(server, text_model, RIGHT)}"
    assert accuracy(server, adapter, math_folder, server_model=name) == 1


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("kind", KINDS)
def test_an_adapter_that_changes_nothing_is_refused(serve, text_model, adapter, math_folder, kind, noise):
    server = serve(text_model, kind)
    name, server.noise = with_adapter(server, text_model, None), noise
    with pytest.raises(HfCotError, match="the adapter is not applied"):
        accuracy(server, adapter, math_folder, server_model=name)


def test_the_base_model_is_not_scored_in_place_of_its_adapter(serve, text_model, adapter, math_folder):
    server = serve(text_model, Vllm)
    server.cards = [{"id": str(adapter), "root": str(text_model)}]
    with pytest.raises(HfCotError, match="which this model was tuned from"):
        accuracy(server, adapter, math_folder)


def test_llama_cpps_adapters_must_be_those_of_the_model(serve, text_model, adapter, math_folder):
    server = serve(text_model, LlamaCpp)
    name = with_adapter(server, text_model, RIGHT)
    with pytest.raises(HfCotError, match="Start it with no --lora"):
        accuracy(server, text_model, math_folder)
    server.adapters[0]["scale"] = 0.5
    with pytest.raises(HfCotError, match=r"at scale 0\.5"):
        accuracy(server, adapter, math_folder, server_model=name)


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens_end_the_thinking_and_the_turn(serve, text_model, math_folder, tmp_path, kind):
    model, tokenizer = shutil.copytree(text_model, tmp_path / "thinker"), AutoTokenizer.from_pretrained(text_model)
    tokenizer.add_tokens(["<think>", "</think>", "<|end|>"], special_tokens=True)
    tokenizer.chat_template = (
        "{% for m in messages %}{{ m.role }}: {{ m.content.split('</think>')[-1] }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}assistant: <think>{% endif %}"
    )
    tokenizer.save_pretrained(model)
    server = serve(model, kind)
    server.script = {pens: f"The answer is: 0\n</think>{text}<|end|>0" for pens, text in RIGHT.items()}
    server.script[28] = f"</think>{RIGHT[28]}"
    assert accuracy(server, model, math_folder, style="chat") == 1
    assert [bool(row.get("no_end_token")) for row in read("out/predictions/test.jsonl")] == [False] * 4 + [True]


def test_an_output_that_fills_sglangs_context_is_cut_off(serve, text_model, math_folder, tmp_path):
    model = shutil.copytree(text_model, tmp_path / "short")
    (model / "config.json").write_text(json.dumps(read(model / "config.json") | {"max_position_embeddings": 200}))
    server = serve(model, Sglang)
    server.context, server.script = 200, RIGHT | {26: " and a cat" * 200}
    assert accuracy(server, model, math_folder) == 4 / 5
    assert [row["cut_off"] for row in read("out/predictions/test.jsonl")] == [False, False, True, False, False]


@pytest.mark.parametrize(("kind", "card"), [(Vllm, {"max_model_len": 200}), (LlamaCpp, {"meta": {"n_ctx": 200}})])
def test_a_context_shorter_than_the_models_serves_until_an_output_needs_more(
    serve, text_model, math_folder, kind, card
):
    server = serve(text_model, kind)
    server.context, server.script, server.cards = 200, RIGHT | {26: " and a cat" * 200}, [server.cards[0] | card]
    with pytest.raises(HfCotError, match="a longer context"):
        accuracy(server, text_model, math_folder)
    server.script = RIGHT
    assert accuracy(server, text_model, math_folder) == 1


def test_a_known_server_that_refuses_the_settings_is_not_asked_without_them(serve, text_model, math_folder):
    server = serve(text_model, Sglang)
    server.fault = lambda asked: "watermark" in asked and (400, {"message": "The watermark is enforced."})
    with pytest.raises(HfCotError, match="The watermark is enforced"):
        accuracy(server, text_model, math_folder)


def test_no_sampling_setting_is_left_to_the_server(serve, text_model, math_folder):
    server = serve(text_model, LlamaCpp)
    accuracy(server, text_model, math_folder)
    off = {"temperature": 0, "presence_penalty": 0, "frequency_penalty": 0, "mirostat": 0, "dynatemp_range": 0}
    off |= {"samplers": ["temperature"], "repetition_penalty": 1, "ignore_eos": False, "watermarking": False}
    assert all(off.items() <= asked.items() and asked["stop"] for asked in server.log)
