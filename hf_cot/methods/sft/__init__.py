"""Supervised training, with or without the chain."""

from hf_cot.data.chains import ChainDataset
from hf_cot.methods.sft.finetune import fine_tuner
from hf_cot.methods.sft.scratch import scratch_trainer
from hf_cot.training.chain_trainer import ChainTrainer
from hf_cot.training.config import RunConfig


def sft_trainer(config: RunConfig, data: ChainDataset, style: str) -> ChainTrainer:
    reasoning, muon = config.chains.reasoning, config.scratch.optimizer == "muon"
    if config.model.model_name_or_path:
        return fine_tuner(config.model, config.trainer, data, reasoning, style, config.chains.same_rows, muon)
    return scratch_trainer(config.scratch, config.trainer, data, reasoning, style)
