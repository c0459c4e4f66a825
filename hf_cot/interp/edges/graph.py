"""A model as senders, which add to the residual state, and receivers, which read it through a norm.

The senders are the embedding, each head and each MLP. The receivers are each head's query, key and value, each MLP, and
the logits. An edge joins a sender to a later receiver.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cot.interp.hooks import evaluating, state_in
from hf_cot.interp.structure import forward, is_norm, named_sublayers, projections, split_qkv, unsupported
from hf_cot.interp.tracer import Tracer
from hf_cot.models.runner import without_runner

_SEPARATE = {"q_proj": "q", "k_proj": "k", "v_proj": "v"}


@dataclass(frozen=True)
class Projection:
    """A linear layer that makes queries, keys or values, cut into its receivers."""

    module: nn.Module
    receivers: slice
    columns: Tensor
    """(receivers, head width): those of its output that are each receiver's."""
    weight: Tensor
    """(receivers, width, head width)."""
    bias: Tensor


@dataclass(frozen=True)
class Block:
    attention_norm: nn.Module
    projections: list[Projection]
    joined: nn.Module
    """The projection that joins the heads."""
    head_weight: Tensor
    """(heads, head width, width): its weight."""
    heads: slice
    """Their senders."""
    mlp_norm: nn.Module
    mlp: nn.Module
    mlp_output: nn.Module
    mlp_receiver: int
    mlp_sender: int


def _affine(linear: Any, width: int, like: Tensor) -> tuple[Tensor, Tensor]:
    """The (inputs, outputs) weight and the bias. One with an adapter is measured, which needs no knowledge of it."""
    if type(linear) in (nn.Linear, Conv1D):
        weight = linear.weight.detach() if type(linear) is Conv1D else linear.weight.detach().T
        return weight, weight.new_zeros(weight.shape[1]) if linear.bias is None else linear.bias.detach()
    outputs = linear.forward(torch.cat([like.new_zeros(1, width), torch.eye(width).to(like)]))
    return outputs[1:] - outputs[0], outputs[0]


class EdgeGraph:
    def __init__(self, tracer: Tracer) -> None:
        self.tracer, self.model = tracer, tracer.model
        self.senders: list[str] = ["embedding"]
        self.receivers: list[str] = []
        self.reach: list[int] = []
        """For each receiver, how many of the senders come before it."""
        if tracer.feeds_back:
            self.refuse("its last layer feeds back into its input")
        self._inputs: dict[nn.Module, Any] = {}
        self._outputs: dict[nn.Module, Any] = {}
        with evaluating(self.model), without_runner(self.model):
            self._watch()
            self.blocks = [self._block(layer) for layer in range(tracer.layers)]
        self._receive(["logits"], len(self.senders))
        self.width = self.blocks[0].head_weight.shape[-1]
        self.exists = torch.arange(len(self.senders))[:, None] < torch.tensor(self.reach)
        """(senders, receivers)."""
        self.feeds = torch.zeros_like(self.exists)
        """The same shape: whether a receiver is an input of that sender. Several heads may share a key and a value."""
        for block in self.blocks:
            self.feeds[block.mlp_sender, block.mlp_receiver] = True
            for kind in "qkv":
                read = [at for each in block.projections for at in range(each.receivers.start, each.receivers.stop)]
                own = torch.tensor([at for at in read if self.receivers[at].endswith(kind)])
                heads = torch.arange(block.heads.start, block.heads.stop)
                self.feeds[heads, own.repeat_interleave(len(heads) // len(own))] = True
        del self._inputs, self._outputs

    def connected(self, kept: Tensor) -> Tensor:
        """Those of some edges that lie on a path from the embedding to the logits. No other can change the output."""
        while True:
            reads = (self.feeds & kept.any(0)).any(1)  # by sender
            reads[0] = True
            is_read = (self.feeds & kept.any(1)[:, None]).any(0)  # by receiver
            is_read[-1] = True
            fewer = kept & reads[:, None] & is_read
            if fewer.equal(kept):
                return kept
            kept = fewer

    def refuse(self, cause: str) -> NoReturn:
        raise unsupported(self.model, f"it has no edges to follow, as {cause}", "Use patch_heads or patch_grid.")

    def _watch(self) -> None:
        def note(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
            self._inputs[module], self._outputs[module] = state_in(args, kwargs), output

        with ExitStack() as stack:
            for module in self.tracer.structure.blocks.modules():
                stack.enter_context(module.register_forward_hook(note, with_kwargs=True))
            forward(self.model, self.tracer.structure.probe_ids)

    def _receive(self, names: list[str], reach: int) -> slice:
        self.receivers += names
        self.reach += [reach] * len(names)
        return slice(len(self.receivers) - len(names), len(self.receivers))

    def _norm_before(self, block: nn.Module, module: nn.Module) -> nn.Module:
        norms = (child for child in block.children() if is_norm(child) and child in self._outputs)
        found = next((norm for norm in norms if self._outputs[norm] is self._inputs.get(module)), None)
        return found or self.refuse("its heads and its MLP do not each read the residual state through a norm")

    def _projection(self, layer: int, owner: nn.Module, name: str, linear: nn.Module, head_width: int) -> Projection:
        given = self._inputs[linear]
        weight, bias = _affine(linear, given.shape[-1], given)
        every = torch.arange(weight.shape[1])
        # `split_qkv` takes a weight, whose outputs are its rows in all but GPT-2.
        as_weight = every[None] if type(getattr(linear, "base_layer", linear)) is Conv1D else every[:, None]
        parts = {_SEPARATE[name]: every} if name in _SEPARATE else split_qkv(owner, name, as_weight)
        if not parts:
            self.refuse(f"the layout of its {name} is not known")
        columns = {kind: part.reshape(-1, head_width) for kind, part in parts.items()}
        names = [f"head {layer}.{head} {kind}" for kind in columns for head in range(len(columns[kind]))]
        own = torch.cat(list(columns.values())).to(weight.device)
        cut = weight.T[own].mT  # in memory, each receiver's part is in one piece
        return Projection(linear, self._receive(names, len(self.senders)), own, cut, bias[own])

    def _block(self, layer: int) -> Block:
        structure = self.tracer.structure
        block, attention, mlp_output = (
            structure.blocks[layer],
            structure.attention[layer],
            structure.sublayers["mlp"][layer],
        )
        if attention is None or mlp_output is None:
            self.refuse(f"block {layer} does not have one attention and one MLP")
        [mlp], joined = named_sublayers(block, "mlp"), self._inputs[attention.output]
        attention_norm, mlp_norm = (self._norm_before(block, part) for part in (attention.module, mlp))
        head_width, before = joined.shape[-1] // attention.heads, len(self.senders)
        readers = (each for each in projections(attention.module) if each[2] is not attention.output)
        made = [self._projection(layer, *each, head_width) for each in readers if each[2] in self._inputs]
        self.senders += [f"head {layer}.{head}" for head in range(attention.heads)]
        is_parallel = self._inputs[mlp_norm] is self._inputs[attention_norm]
        receiver = self._receive([f"mlp {layer}"], before if is_parallel else len(self.senders)).start
        self.senders.append(f"mlp {layer}")
        weight = _affine(attention.output, joined.shape[-1], joined)[0].unflatten(0, (attention.heads, head_width))
        heads, sender = slice(before, before + attention.heads), len(self.senders) - 1
        return Block(attention_norm, made, attention.output, weight, heads, mlp_norm, mlp, mlp_output, receiver, sender)
