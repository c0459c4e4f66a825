"""Forward passes in which each receiver has an input of its own. Tensors are (nodes, tokens, width), row by row."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hf_cot.interp.edges.graph import Block, EdgeGraph, Projection
from hf_cot.interp.hooks import editing_input, editing_output, evaluating, wrapping_forward
from hf_cot.interp.structure import forward
from hf_cot.models.fast.matmul import fast_matmul_if_large
from hf_cot.models.runner import causal_model
from hf_cot.models.target_loss import logits_at

# From some rows' last logits and their indices, a number for each.
Measure = Callable[[Tensor, list[int]], Tensor]


@dataclass
class Activations:
    """What one plain pass sent and received."""

    embedding: Any = None
    heads: list[Tensor] = field(default_factory=list)
    """By block, (tokens, heads x head width): before their projection."""
    mlps: list[Tensor] = field(default_factory=list)
    residuals: dict[nn.Module, Tensor] = field(default_factory=dict)
    """By the norm that read it."""
    last: Any = None
    """The state after the last block."""
    logits: Any = None


def _tokens(state: Tensor) -> Tensor:
    return state.detach().reshape(-1, state.shape[-1]).clone()  # some blocks add in place


def last_logits(graph: EdgeGraph, ids: Tensor) -> Tensor:
    """(rows, vocabulary)."""
    last = (torch.arange(ids.shape[1]) == ids.shape[1] - 1).expand_as(ids)
    with fast_matmul_if_large(graph.model):
        return logits_at(causal_model(graph.model), last, lambda: forward(graph.model, ids))


@contextmanager
def recording(graph: EdgeGraph) -> Iterator[Activations]:
    seen, blocks = Activations(), graph.tracer.structure.blocks

    def keeping(keep: Callable[[Tensor], Any]) -> Callable[[Tensor], Tensor]:
        def edit(state: Tensor) -> Tensor:
            keep(_tokens(state))
            return state

        return edit

    with ExitStack() as stack:
        stack.enter_context(editing_input(blocks[0], keeping(partial(setattr, seen, "embedding"))))
        stack.enter_context(editing_output(blocks[-1], keeping(partial(setattr, seen, "last"))))
        for block in graph.blocks:
            stack.enter_context(editing_input(block.joined, keeping(seen.heads.append)))
            stack.enter_context(editing_output(block.mlp_output, keeping(seen.mlps.append)))
            for norm in {block.attention_norm, block.mlp_norm}:
                stack.enter_context(editing_input(norm, keeping(partial(seen.residuals.__setitem__, norm))))
        yield seen


def plain_pass(graph: EdgeGraph, ids: Tensor) -> Activations:
    with evaluating(graph.model), recording(graph) as seen:
        seen.logits = last_logits(graph, ids)
    return seen


def _sent_by_heads(block: Block, change: Tensor) -> Tensor:
    return change.unflatten(1, block.head_weight.shape[:2]).transpose(0, 1) @ block.head_weight


def sent_changes(graph: EdgeGraph, own: Activations, donor: Activations) -> Tensor:
    """What each sender adds on the prompts, less what it adds on their donors."""
    changes = own.embedding.new_empty(len(graph.senders), *own.embedding.shape, dtype=torch.float32)
    changes[0] = own.embedding - donor.embedding
    for layer, block in enumerate(graph.blocks):
        changes[block.heads] = _sent_by_heads(block, own.heads[layer] - donor.heads[layer])
        changes[block.mlp_sender] = own.mlps[layer] - donor.mlps[layer]
    return changes


def _projected(projection: Projection, normed: Tensor, shape: torch.Size) -> Tensor:
    """The projection's output, with each receiver's columns made from that receiver's input."""
    parts = torch.baddbmm(projection.bias[:, None], normed, projection.weight).transpose(0, 1).flatten(1)
    return parts[:, projection.columns.flatten().argsort()].view(*shape[:-1], -1)


def circuit_pass(graph: EdgeGraph, ids: Tensor, donor: Activations, kept: Tensor) -> Tensor:
    """The last logits, when each edge that is not `kept` (senders, receivers) carries what it does on the donors."""
    like, blocks = donor.embedding, graph.tracer.structure.blocks
    changes, kept = like.new_zeros(len(graph.senders), *like.shape, dtype=torch.float32), kept.to(like.device)

    def received(receivers: slice, residual: Tensor) -> Tensor:
        senders = kept[:, receivers].any(1).nonzero()[:, 0]
        weights = kept[senders, receivers].T.float()
        return (residual + (weights @ changes[senders].flatten(1)).view(len(weights), *like.shape)).to(like)

    def project(block: Block, projection: Projection, _: Any, given: Tensor) -> Tensor:
        inputs = received(projection.receivers, donor.residuals[block.attention_norm])
        return _projected(projection, block.attention_norm.forward(inputs), given.shape)

    def mlp_input(block: Block, given: Tensor) -> Tensor:
        inputs = received(slice(block.mlp_receiver, block.mlp_receiver + 1), donor.residuals[block.mlp_norm])
        return block.mlp_norm.forward(inputs).view(given.shape)

    def send(senders: Any, before: Tensor, as_sent: Callable[[Tensor], Tensor], state: Tensor) -> Tensor:
        changes[senders] = as_sent(state.reshape(before.shape) - before)
        return state

    with evaluating(graph.model), ExitStack() as stack:
        stack.enter_context(editing_input(blocks[0], partial(send, 0, donor.embedding, Tensor.float)))
        for block, heads, mlp in zip(graph.blocks, donor.heads, donor.mlps, strict=True):
            for projection in block.projections:
                stack.enter_context(wrapping_forward(projection.module, partial(project, block, projection)))
            stack.enter_context(
                editing_input(block.joined, partial(send, block.heads, heads, partial(_sent_by_heads, block)))
            )
            stack.enter_context(editing_input(block.mlp, partial(mlp_input, block)))
            stack.enter_context(editing_output(block.mlp_output, partial(send, block.mlp_sender, mlp, Tensor.float)))
        stack.enter_context(
            editing_output(blocks[-1], lambda state: received(slice(-1, None), donor.last).view(state.shape))
        )
        return last_logits(graph, ids)


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    """No weight gets a gradient, and no work is spent on one."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    try:
        for weight in trained:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)


def _through_norm(norm: nn.Module, residual: Tensor, gradients: Tensor) -> Tensor:
    """From gradients at a norm's output to those at its input, for each receiver by itself."""
    copies = residual.expand_as(gradients).detach().requires_grad_()
    return torch.autograd.grad(norm.forward(copies), copies, gradients)[0]


def add_gradients(
    graph: EdgeGraph, ids: Tensor, embedding: Tensor | None, measure: Callable[[Tensor], Tensor], total: Tensor
) -> Activations:
    """Add to `total` the measure's gradient at each receiver's input, in a pass from this embedding or the ids'."""
    blocks = graph.tracer.structure.blocks
    taps: dict[Any, Tensor] = {}

    def start(state: Tensor) -> Tensor:
        # A copy, since some blocks add in place.
        return (state.detach() if embedding is None else embedding.view(state.shape)).requires_grad_().clone()

    def tap(place: Any, state: Tensor) -> Tensor:
        """A view of its own, since the attention and the MLP of some blocks read one tensor."""
        taps[place] = state.view_as(state)
        return taps[place]

    with evaluating(graph.model), _frozen(graph.model), torch.enable_grad():
        with ExitStack() as stack:
            seen = stack.enter_context(recording(graph))
            stack.enter_context(editing_input(blocks[0], start))
            stack.enter_context(editing_output(blocks[-1], partial(tap, "logits")))
            for block in graph.blocks:
                stack.enter_context(editing_input(block.mlp, partial(tap, block.mlp)))
                for projection in block.projections:
                    stack.enter_context(editing_output(projection.module, partial(tap, projection.module)))
            logits = last_logits(graph, ids)
        found = dict(zip(taps, torch.autograd.grad(measure(logits).sum(), list(taps.values())), strict=True))
        total[-1] += found["logits"].flatten(0, -2)
        for block in graph.blocks:
            at_mlp = found[block.mlp].flatten(0, -2)
            total[block.mlp_receiver] += _through_norm(block.mlp_norm, seen.residuals[block.mlp_norm], at_mlp)
            for projection in block.projections:
                parts = found[projection.module].flatten(0, -2)[:, projection.columns].transpose(0, 1)
                residual = seen.residuals[block.attention_norm]
                total[projection.receivers] += _through_norm(
                    block.attention_norm, residual, parts @ projection.weight.mT
                )
    seen.logits = logits.detach()
    return seen


def edge_scores(
    graph: EdgeGraph, ids: Tensor, donor: Activations, measure: Callable[[Tensor], Tensor], steps: int
) -> Tensor:
    """(senders, receivers), summed over the rows: what an edge adds to the measure, by integrated gradients.

    The gradients are taken at even steps from the donors' embeddings to the prompts' own, as in Hanna et al.
    """
    total = donor.embedding.new_zeros(len(graph.receivers), *donor.embedding.shape, dtype=torch.float32)
    own = add_gradients(graph, ids, None, measure, total)
    for step in range(1, steps):
        add_gradients(graph, ids, donor.embedding.lerp(own.embedding, step / steps), measure, total)
    changes, scores = sent_changes(graph, own, donor).flatten(1), torch.zeros(graph.exists.shape, dtype=torch.float64)
    for reach in set(graph.reach):
        first, count = graph.reach.index(reach), graph.reach.count(reach)
        scores[:reach, first : first + count] = (changes[:reach] @ total[first : first + count].flatten(1).T).cpu()
    return scores / steps
