"""Supervised training, with or without the chain."""

from collections.abc import Mapping
from typing import Any

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.methods.sft.dft import DftTrainer
from hf_cot.methods.sft.finetune import FineTuner
from hf_cot.methods.sft.own_steps import OwnStepsTrainer
from hf_cot.plugins.method import Method
from hf_cot.plugins.plugin import NoSettings
from hf_cot.plugins.registry import register_method
from hf_cot.training.config import RunConfig
from hf_cot.training.method_trainer import MethodTrainer


class Supervised(Method):
    """Train on each row as it is written."""

    name = "sft"
    special_flags = (
        "teacher_forcing",
        *("packing", "packing_strategy", "padding_free", "pad_to_multiple_of", "dataset_num_proc"),
        *("loss_type", "label_smoothing_factor", "router_aux_loss_coef", "neftune_noise_alpha"),
        *("use_liger_kernel", "liger_kernel_config", "activation_offloading"),
    )

    def check(self, flags: Mapping[str, Any], settings: NoSettings) -> None:
        loss = flags["loss_type"]
        require(loss in ("nll", "chunked_nll", "dft"), f"--method sft has no --loss_type {loss}. Choose nll or dft.")
        require(
            flags["teacher_forcing"] or loss != "dft",
            "--loss_type dft is for the row's own steps, and --teacher_forcing false replaces them. Leave one out.",
        )

    def trainer(self, config: RunConfig, data: ChainDataset, settings: NoSettings) -> MethodTrainer:
        if config.model.model_name_or_path:
            return FineTuner(config, data)
        if config.trainer.loss_type == "dft":
            return DftTrainer(config, data)
        return MethodTrainer(config, data) if config.scratch.teacher_forcing else OwnStepsTrainer(config, data)


register_method(Supervised())
