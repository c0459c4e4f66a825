"""All that hf_cot knows of architectures. Parts are found by watching one small forward pass, not by model name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, count
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hf_cot.core.errors import HfCotError, first_line, require
from hf_cot.interp.hooks import evaluating, has_hooks, state_in, state_out
from hf_cot.models.positions import position_limit

Component = Literal["residual", "attention", "mlp"]

_LINEAR = (nn.Linear, Conv1D)
_SUBLAYER_NAMES = {"attention": re.compile("attn|attention"), "mlp": re.compile("mlp|ffn|feed_forward|moe|experts|fc2")}


@dataclass(frozen=True)
class Attention:
    module: nn.Module
    output: nn.Module
    """The projection whose input is the heads' outputs, side by side."""
    heads: int


@dataclass(frozen=True)
class Structure:
    """The parts of a causal model. The head is whatever the model does after its last block."""

    model: Any
    blocks: nn.ModuleList
    block_outputs: list[int]
    """The length of the tuple that each block returns, or 0 for a bare tensor."""
    sublayers: dict[str, list[nn.Module | None]]
    """For attention and MLP, the module of each block whose output is the sublayer's, where there is just one."""
    attention: list[Attention | None]
    """For each block that has it."""
    tokenwise: list[list[nn.Module]]
    """For each block, the costly modules that treat every token alone."""
    opening: set[nn.Module]
    """Those that read their block's input, normed or not, before anything has moved between positions."""
    closing: set[nn.Module]
    """Those after which nothing in their block moves between positions: the MLP and attention's output projection."""
    tolerance: float
    """The relative difference that rounding may explain."""
    probe_ids: Tensor
    probe_logits: Tensor

    def attention_of(self, layer: int) -> Attention:
        """That which writes into `layer`, which counts from 1."""
        found = self.attention[layer - 1]
        if found is None:
            raise unsupported(self.model, f"block {layer} has no attention heads", "Patch the residual.")
        return found

    def sublayer(self, component: str, layer: int) -> nn.Module:
        """The attention or MLP that writes into `layer`, which counts from 1."""
        module = self.sublayers[component][layer - 1]
        if module is None:
            raise unsupported(self.model, f"block {layer} has no single {component} module", "Patch the residual.")
        return module


@dataclass(frozen=True)
class _Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output: Any
    order: int


_Calls = dict[nn.Module, list[_Call]]


def unsupported(model: Any, cause: str, fix: str = "Use a decoder-only model from AutoModelForCausalLM.") -> Exception:
    return HfCotError(f"Cannot look inside this {type(model).__name__}: {cause}. {fix}")


def check_component(component: str) -> None:
    choices = get_args(Component)
    require(component in choices, f"Unknown component {component!r}. Choose from {', '.join(choices)}.")


def unwrap(model: Any) -> Any:
    """The model beneath `torch.compile` and data-parallel wrappers. Adapters stay on."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    return unwrap(model._orig_mod) if hasattr(model, "_orig_mod") else model


def vocabulary_size(model: Any) -> int:
    return int(model.get_input_embeddings().weight.shape[0])


def forward(model: Any, ids: Tensor) -> Any:
    """The model's output on unpadded token ids, shaped (rows, positions)."""
    device = model.get_input_embeddings().weight.device
    ids = ids if device.type == "meta" else ids.to(device)  # accelerate places the inputs of offloaded weights
    return model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, return_dict=True)


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether two tensors hold the same vectors, up to rounding."""
    if found.shape != expected.shape:
        return False
    found, expected = (x.cpu().double().nan_to_num(torch.nan, 0, 0) for x in (found, expected))
    return bool(((found - expected).norm(dim=-1) <= tolerance * expected.norm(dim=-1)).all())


def find_structure(model: Any) -> Structure:
    """Find the parts of a causal model, or raise `HfCotError` with the reason why it has none."""
    model = unwrap(model)
    if not (isinstance(model, nn.Module) and hasattr(model, "config") and hasattr(model, "get_input_embeddings")):
        raise unsupported(model, "it is not a loaded transformers model")
    if getattr(model.config, "is_encoder_decoder", False):
        raise unsupported(model, "it is an encoder-decoder")

    ids, logits, calls = _probe(model)
    tolerance = _tolerance(model, logits)
    blocks = _find_blocks(model, calls, ids.shape)
    if not agree(logits[0, :-1], logits[1, :-1], tolerance):
        raise unsupported(model, "it is not causal (a later token changes the logits at earlier ones)")

    sublayers = {kind: [_find_sublayer(block, kind, calls) for block in blocks] for kind in _SUBLAYER_NAMES}
    pairs = list(zip(blocks, sublayers["mlp"], strict=True))
    with evaluating(model):
        tokenwise = [list(_find_tokenwise(block, mlp, calls, ids.shape, tolerance)) for block, mlp in pairs]
    alone = set(chain(*tokenwise))
    outputs = [calls[block][0].output for block in blocks]
    return Structure(
        model=model,
        blocks=blocks,
        block_outputs=[0 if isinstance(output, Tensor) else len(output) for output in outputs],
        sublayers=sublayers,
        attention=[_find_attention(model, block, calls) for block in blocks],
        tokenwise=tokenwise,
        opening={module for i, block in enumerate(blocks) for module in tokenwise[i] if _opens(block, module, calls)},
        closing={
            module for i, block in enumerate(blocks) for module in tokenwise[i] if _closes(block, module, alone, calls)
        },
        tolerance=tolerance,
        probe_ids=ids,
        probe_logits=logits,
    )


def _probe(model: Any) -> tuple[Tensor, Tensor, _Calls]:
    """Run two rows that differ in their last token only, and note every module's calls."""
    spread = torch.tensor([[3, 7, 2, 5, 4], [3, 7, 2, 5, 9]])[:, -position_limit(model) :]
    ids = spread * vocabulary_size(model) // 11
    calls: _Calls = defaultdict(list)
    clock = count()

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> None:
        calls[module].append(_Call(args, kwargs, output, order=next(clock)))

    with evaluating(model), ExitStack() as stack:
        for module in model.modules():
            stack.enter_context(module.register_forward_hook(note, with_kwargs=True))
        try:
            logits = getattr(forward(model, ids), "logits", None)
        except Exception as error:
            raise unsupported(model, f"it fails on {ids.shape[1]} token ids ({first_line(error)})") from error
    if not isinstance(logits, Tensor) or logits.ndim != 3:
        raise unsupported(model, "it has no language-model head")
    if logits.shape[:2] != ids.shape:
        raise unsupported(model, "it adds positions of its own, as prompt tuning does", "Use LoRA or a full model.")
    require(not logits.isnan().any(), "The model's logits are NaN. Check its weights, or load it in float32.")
    return ids, logits, calls


def _tolerance(model: nn.Module, logits: Tensor) -> float:
    dtypes = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()} | {logits.dtype}
    return max(1e-4, *(2 * torch.finfo(dtype).eps for dtype in dtypes if dtype.itemsize > 1))


def _is_state(value: Any, shape: torch.Size) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.shape[:-1] == shape


def _find_blocks(model: nn.Module, calls: _Calls, shape: torch.Size) -> nn.ModuleList:
    """The one outermost list of modules that each take a state and return one."""

    def passes_states(call: _Call) -> bool:
        before, after = state_in(call.args, call.kwargs), state_out(call.output)
        return _is_state(before, shape) and _is_state(after, shape) and before.shape == after.shape

    def stacks(module: nn.Module) -> Iterator[nn.ModuleList]:
        if isinstance(module, nn.ModuleList) and any(calls[block] for block in module):
            if all(passes_states(call) for block in module for call in calls[block]):
                yield module
        else:
            for child in module.children():
                yield from stacks(child)

    found = list(stacks(model))
    if len(found) != 1:
        raise unsupported(model, f"it has {len(found)} stacks of blocks over one residual state, and one is needed")
    order = [call.order for block in found[0] for call in calls[block]]
    if any(len(calls[block]) != 1 for block in found[0]) or order != sorted(order):
        raise unsupported(model, "its blocks do not run once each, in order", "Unroll it into one block per layer.")
    return found[0]


def is_norm(module: nn.Module) -> bool:
    return type(module).__name__.endswith(("Norm", "Norm1P"))


def named_sublayers(block: nn.Module, kind: str) -> list[nn.Module]:
    """The children of a block that are called attention, or an MLP, and have weights."""
    children = block.named_children()
    return [child for name, child in children if _SUBLAYER_NAMES[kind].search(name) and _has_matrices(child)]


def projections(module: nn.Module) -> Iterator[tuple[nn.Module, str, nn.Module]]:
    """Each linear layer within, with its owner and its name there. One with an adapter counts as a whole."""
    for name, child in module.named_children():
        if isinstance(child, _LINEAR) or hasattr(child, "base_layer"):
            yield module, name, child
        else:
            yield from projections(child)


def _find_attention(model: Any, block: nn.Module, calls: _Calls) -> Attention | None:
    named = [child for child in named_sublayers(block, "attention") if calls[child]]
    heads = getattr(model.config.get_text_config(), "num_attention_heads", None)
    used = [linear for child in named for _, _, linear in projections(child) if len(calls[linear]) == 1]
    # Linear attention has heads of another number, and no pattern.
    if len(named) != 1 or len(used) < 2 or not isinstance(heads, int) or "Attention" not in type(named[0]).__name__:
        return None
    output = max(used, key=lambda linear: calls[linear][0].order)
    return None if calls[output][0].args[0].shape[-1] % heads else Attention(named[0], output, heads)


def _find_sublayer(block: nn.Module, kind: str, calls: _Calls) -> nn.Module | None:
    named = [child for child in named_sublayers(block, kind) if calls[child]]
    if len(named) != 1:
        return None
    module = named[0]
    state = state_out(calls[block][0].output)
    call = calls[module][0]
    if sum(isinstance(x, Tensor) and x.shape == state.shape for x in (*call.args, *call.kwargs.values())) > 1:
        # Handed the residual as well (BLOOM, MPT), it adds that itself: its own share leaves the last projection.
        inner = [child for child in module.children() if calls[child] and _has_matrices(child)]
        if not inner:
            return None
        module = max(inner, key=lambda child: calls[child][0].order)
    output = state_out(calls[module][0].output)
    fits = isinstance(output, Tensor) and output.shape in (state.shape, state.flatten(0, 1).shape)
    return module if fits and len(calls[module]) == 1 else None


def _has_matrices(module: nn.Module) -> bool:
    return any(parameter.ndim > 1 for parameter in module.parameters())


def _find_tokenwise(
    module: nn.Module, mlp: nn.Module | None, calls: _Calls, shape: torch.Size, tolerance: float
) -> Iterator[nn.Module]:
    """Linear layers, and as a whole the MLP or a layer with its adapter, if the order of tokens does not matter."""
    call = calls[module][0] if len(calls[module]) == 1 else None
    if call and len(call.args) == 1 and not call.kwargs and all(_is_state(x, shape) for x in (*call.args, call.output)):
        if isinstance(module, _LINEAR) and not any(module.children()):
            yield module
            return
        # A user's hook inside it may count on whole sequences.
        if (module is mlp or hasattr(module, "base_layer")) and not has_hooks(list(module.modules())[1:]):
            x = call.args[0]
            shuffled = module.forward(x.flatten(0, 1).flip(0)[None])[0].flip(0)
            expected = module.forward(x) if _is_changed(call.output) or has_hooks([module]) else call.output
            if agree(shuffled, expected.flatten(0, 1), tolerance):
                yield module
                return
    for child in module.children():
        yield from _find_tokenwise(child, mlp, calls, shape, tolerance)


def _is_changed(x: Tensor) -> bool:
    """Whether something may have written to the tensor in place."""
    return x.is_inference() or x._version > 0


def _opens(block: nn.Module, module: nn.Module, calls: _Calls) -> bool:
    state = state_in(calls[block][0].args, calls[block][0].kwargs)
    norms = [call for child in block.children() if is_norm(child) for call in calls[child]]
    inputs = [state, *(call.output for call in norms if state_in(call.args, call.kwargs) is state)]
    # A user's hook may move things between positions.
    untouched = not any(map(_is_changed, inputs)) and not has_hooks(block.modules())
    return untouched and any(calls[module][0].args[0] is x for x in inputs)


def _closes(block: nn.Module, module: nn.Module, tokenwise: set[nn.Module], calls: _Calls) -> bool:
    call = calls[module][0]
    children = [child for child in block.children() if calls[child]]
    givers = [calls[child][0].order for child in children if state_out(calls[child][0].output) is call.output]
    if not givers or has_hooks(block.modules()):
        return False
    later = (child for child in children if any(other.order > min(givers) for other in calls[child]))
    return all(child in tokenwise or is_norm(child) or isinstance(child, nn.Dropout) for child in later)


def block_matrices(model: nn.Module) -> Iterator[tuple[int, str, nn.Module, nn.Parameter]]:
    """Each trainable matrix in a block: its layer (from 1), its name there, the module above its own, and itself.

    Read from parameter names, with no forward pass, so that it is safe in the middle of a training step.
    """
    for name, parameter in model.named_parameters():
        found = re.search(r"(?:^|\.)(\d+)\.(.+)", name)
        if found and parameter.requires_grad and parameter.ndim == 2:
            owner = model.get_submodule(".".join(name.split(".")[:-2]))
            inner = found[2].removesuffix(".weight").replace("_checkpoint_wrapped_module.", "")
            yield int(found[1]) + 1, inner.removeprefix("_orig_mod."), owner, parameter


def split_qkv(owner: Any, name: str, matrix: Tensor) -> dict[str, Tensor]:
    """The query, key and value parts of a fused projection, or nothing where its layout is not known.

    Shapes and names cannot tell the layouts apart (Phi-3 and CodeGen both have a `qkv_proj`), so this goes by class.
    """
    match type(owner).__name__, name.rpartition(".")[2]:
        case "GPT2Attention", "c_attn" if not owner.is_cross_attention:
            parts = matrix.chunk(3, dim=1)
        case "MptAttention", "Wqkv":
            parts = matrix.chunk(3)
        case "Phi3Attention", "qkv_proj":
            width = owner.num_key_value_heads * owner.head_dim
            parts = matrix.tensor_split([len(matrix) - 2 * width, len(matrix) - width])
        case "GPTNeoXAttention" | "BloomAttention", "query_key_value":
            head = getattr(owner, "head_size", None) or owner.head_dim
            parts = tuple(part.flatten(0, 1) for part in matrix.unflatten(0, (-1, 3, head)).unbind(1))
        case _:
            return {}
    return dict(zip("qkv", parts, strict=True))
