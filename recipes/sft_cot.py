"""accelerate launch recipes/sft_cot.py [--config FILE.yaml] [flags]

Train one model with or without chains of thought, then let it answer every test split. See docs/how-to/train.md.

    # CoT on the demo's graph: a small GPT-2 with one token per entity and relation
    accelerate launch recipes/sft_cot.py

    # Answers only, on a dataset of your own
    accelerate launch recipes/sft_cot.py --dataset_name data/graph --reasoning direct --output_dir outputs/graph-direct

    # LoRA on a pretrained model, with the paper's settings
    accelerate launch recipes/sft_cot.py --dataset_name data/gsm8k \
        --model_name_or_path HuggingFaceTB/SmolLM2-135M --use_peft
"""

from hf_cot.cli import clean_exit, print_run
from hf_cot.training import load_training_data, parse_config, train


def main() -> None:
    # Flags, over the YAML file, over the defaults. Device and precision follow the machine.
    config = parse_config()

    # Chains from a folder or the Hub, with --noise_ratio of the training chains corrupted.
    data = load_training_data(config)

    # The loss is on each completion and its EOS. The same command resumes a run that was stopped.
    run = train(config, data)

    print_run(run, as_json=config.chains.json)


if __name__ == "__main__":
    with clean_exit():
        main()
