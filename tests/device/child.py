"""Commands in a process whose accelerator is the pretend device, with plug-ins that mix devices on purpose."""

import faulthandler
import json
import os
import traceback
from unittest import mock

import torch

import hf_cot
from tests.device import backend
from tests.support import cli
from tests.training.children import draw_nothing


class MixingTrainer(hf_cot.MethodTrainer):
    def __init__(self, config, data, settings):
        super().__init__(config, data, settings)
        self.own_weights = torch.nn.ParameterDict({"offset": torch.zeros(1)})  # the trainer moves these

    def summed_loss(self, model, input_ids, targets):
        losses = self.token_losses(model, input_ids, targets) + self.own_weights["offset"]
        return (losses * torch.ones(targets.shape)).sum()


class MixingMethod(hf_cot.Method):
    """Weigh each token's loss by a tensor that was left on the CPU."""

    name = "mixing"
    trainer = staticmethod(MixingTrainer)


class MixingAnalysis(hf_cot.Analysis):
    """First do what CUDA allows, and then what it refuses."""

    name = "mixing"

    def compute(self, run, settings):
        weights = run.model.get_input_embeddings().weight.detach()[:2, 0].clone()
        ones, index, number = torch.ones(2), torch.tensor([1, 0]), torch.tensor(2.0)

        weights[index] = weights[index] * number
        weights.copy_(ones.copy_(weights))

        torch.cat([weights, ones])
        weights.gather(0, index)
        weights[index] = ones
        ones[index.to(weights.device)]
        number += weights[0]
        torch.randperm(2, generator=torch.Generator(), device=weights.device)
        return {"weights": weights.numpy()}


def _outcome(words):
    """What went wrong, and the devices of all the models that embedded a token."""
    backend.MIXES.clear()
    devices, embedding = set(), torch.embedding

    def watched(weight, *args):
        devices.add(weight.device.type)
        return embedding(weight, *args)

    # Trainer finds only real accelerators by itself, and accelerate puts this variable before `use_cpu`.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu" if "--use_cpu" in words else f"{backend.NAME}:0"
    try:
        with mock.patch.object(torch, "embedding", watched):
            code, _, printed = cli(*words)
        errors = [printed] if code else []
    except Exception:
        errors = [traceback.format_exc(-8)]
    return {"faults": [*dict.fromkeys(backend.MIXES), *errors], "devices": sorted(devices)}


def run_commands(commands, folder):
    """Each one's outcome becomes a line of outcomes.jsonl as it ends, since an error in a backward pass aborts."""
    faulthandler.enable()
    os.chdir(folder)
    torch.set_num_threads(1)
    draw_nothing()
    backend.install()
    hf_cot.register_method(MixingMethod())
    hf_cot.register_analysis(MixingAnalysis())
    with open("outcomes.jsonl", "w") as file:
        for words in commands:
            print(json.dumps(_outcome(words)), file=file, flush=True)
