import pytest
import yaml
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support import REPOSITORY, cli, read, save_text_model, train, weights

RECIPES = {path.stem: path for path in sorted((REPOSITORY / "recipes/single/table4").glob("*.yaml"))}
MODELS = {"qwen2.5-3b": ("Qwen/Qwen2.5-3B", "qwen2"), "llama3.1-8b": ("meta-llama/Llama-3.1-8B", "llama")}
D8 = {"lora_r": 16, "lora_alpha": 16, "lora_dropout": 0, "learning_rate": 2e-5, "weight_decay": 0, "max_length": 512}
D8 |= {"warmup_steps": 0.03, "per_device_train_batch_size": 4, "gradient_accumulation_steps": 1}


def small_model(folder, architecture):
    """Qwen's tokenizer class adds a token when it loads."""
    model = AutoModelForCausalLM.from_pretrained(save_text_model(folder, architecture, num_key_value_heads=2))
    model.resize_token_embeddings(len(AutoTokenizer.from_pretrained(folder)), mean_resizing=False)
    model.save_pretrained(folder)
    return folder


def test_every_cell_of_the_table_has_a_recipe():
    arms = {f"{model}_{arm}" for model in MODELS for arm in ("before", "direct", "cot")}
    assert set(RECIPES) == arms | {f"qwen2.5-3b_noise_{ratio}" for ratio in (0.0, 0.4, 0.8, 1.0)}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_runs_with_a_small_model_of_its_architecture(name, math_folder, tmp_path):
    family, arm, *ratio = name.split("_")
    recipe, (hub_id, architecture) = yaml.safe_load(RECIPES[name].read_text()), MODELS[family]
    model, out = small_model(tmp_path / "model", architecture), tmp_path / "out"
    assert recipe.get("out", recipe.get("output_dir")).endswith(name)
    if arm == "before":
        assert recipe["model"] == hub_id
        small = [model, "--dataset", math_folder, "--out", out, "--max-new-tokens", 2]
        assert cli("evaluate", "--config", RECIPES[name], *small).code == 0
        assert read(out / "eval_settings.json")["reasoning"] == "cot"
    else:
        assert (recipe["model_name_or_path"], recipe.get("max_steps")) == (hub_id, 1000 if ratio else None)
        small = f"--model_name_or_path {model} --dataset_name {math_folder} --max_steps 2 --max_new_tokens 2"
        train(out, f"--config {RECIPES[name]} {small}")
        settings = read(out / "hf_cot_run.json")["settings"]
        assert settings.items() >= D8.items()
        assert settings["reasoning"] == ("direct" if arm == "direct" else "cot")
        assert settings["noise_ratio"] == float(ratio[0] if ratio else 0)
        assert len({key.split(".")[-3] for key in weights(out)}) == 7
    assert {f"eval_test_{rule}_accuracy" for rule in ("strict", "paper")} <= read(out / "eval_results.json").keys()
