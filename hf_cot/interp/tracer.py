"""Record, patch and read out a model's states, on token ids. The lens and the patching grids are built on this.

Every pass goes through the model's own `forward`, so masks, positions and the head are the model's. A batch holds
rows of one length: nothing is padded. Layer 0 is the embedding, and layer l the state after l blocks.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor, nn

from hf_cot.core.errors import first_line, require
from hf_cot.interp.hooks import Edit, editing_input, editing_output, evaluating, skipping, wrapping_forward
from hf_cot.interp.structure import Component, agree, check_component, find_structure, forward, unsupported
from hf_cot.models.fast.matmul import fast_matmul
from hf_cot.models.fast.top_tokens import top_tokens
from hf_cot.models.runner import runner_of, without_runner

LOGITS_AT_ONCE = 2**24
CPU_LOGITS_AT_ONCE = 2**18
_NOT_FINITE = "The head gave NaN or infinite logits. Load the model in float32."

# `heads` is what a block's attention heads give, side by side, before the projection that joins them.
Part = Component | Literal["heads"]
Site = tuple[Part, int]


@dataclass
class Trace:
    """One unpatched pass over `ids`, shaped (rows, positions)."""

    ids: Tensor
    states: dict[Site, Tensor] = field(default_factory=dict)
    """By component and layer, shaped (rows, positions, width). Attention and MLP layers count from 1."""
    reusable: dict[nn.Module, Tensor] = field(default_factory=dict)
    """Outputs of token-wise modules, which stand for the positions that a patch cannot reach."""


@dataclass(frozen=True)
class Patch:
    """Put `values`, shaped (rows, positions or 1, width), where the boolean `where` (rows, positions) holds."""

    layer: int
    where: Tensor
    values: Tensor
    component: Part = "residual"
    columns: Tensor | None = None
    """Booleans shaped (rows, 1, width), to put only a part of each vector."""

    @property
    def first_block(self) -> int:
        """The index of the lowest block that has to run again."""
        return self.layer if self.component == "residual" else self.layer - 1

    def apply(self, state: Tensor) -> Tensor:
        rows = state.reshape(*self.where.shape, -1)  # OPT's MLP works on flattened tokens
        where = self.where[..., None].to(state.device)
        return torch.where(where if self.columns is None else where & self.columns, self.values.to(state), rows).view(
            state.shape
        )


@dataclass(frozen=True)
class Readout:
    """What the head makes of some states. Each is on the CPU, shaped as the states without their width."""

    logprob: Tensor
    rank: Tensor
    token_ids: Tensor
    top_logprob: Tensor
    logit_diff: Tensor
    """The target's logit minus its rival's. NaN where no rival was given."""

    def __getitem__(self, index: Any) -> "Readout":
        return Readout(*(values[index] for values in vars(self).values()))


class _Done(Exception):
    """Ends a forward pass once the wanted state is known."""


class Tracer:
    """A checked view of a live causal model. It leaves nothing on the model between calls."""

    def __init__(self, model: Any) -> None:
        self._runner = runner_of(model)
        self.feeds_back = bool(self._runner and self._runner.feeds_back)
        """Whether a state reaches later positions through the top of the model too, as it does through a latent."""
        with without_runner(model):
            self._check(model)

    def _check(self, model: Any) -> None:
        self.structure = find_structure(model)
        self.model = self.structure.model
        self.layers = len(self.structure.blocks)
        trace = self.trace(self.structure.probe_ids)
        final = trace.states["residual", self.layers]
        self._head_dtype = final.dtype
        try:
            lens = self.logits(final)
        except Exception as error:
            raise unsupported(self.model, f"its head does not run alone ({first_line(error)})") from error
        if not agree(lens, self.structure.probe_logits, self.structure.tolerance):
            raise unsupported(self.model, "the last layer's lens does not equal its logits")
        self._can_skip = self._blocks_stand_alone(trace)

    def trace(self, ids: Tensor, components: Sequence[Part] = (), *, reusable: bool = False) -> Trace:
        """Record the residual states, and the outputs of `components`. `reusable` makes `rerun` faster."""
        trace = Trace(ids)

        def keep(site: Site, state: Tensor) -> Tensor:
            trace.states[site] = state.reshape(*ids.shape, -1).clone()  # some blocks add in place
            return state

        def keep_output(module: nn.Module, run: Edit, x: Tensor) -> Tensor:
            output = run(x)
            if x.shape[:-1] == ids.shape:
                trace.reusable[module] = output.clone(memory_format=torch.contiguous_format)
            return output

        kinds: set[Part] = {"residual", *components}
        sites = [(component, layer) for component in kinds for layer in self.layers_of(component)]
        with ExitStack() as stack:
            for module in chain(*self.structure.tokenwise) if reusable else ():
                stack.enter_context(wrapping_forward(module, partial(keep_output, module)))
            self._run(ids, [(site, partial(keep, site)) for site in sites], until=self.layers)
        return trace

    def final_states(self, ids: Tensor) -> Tensor:
        """The last layer's residual states alone, shaped (rows, positions, width)."""
        return self._run(ids, [], until=self.layers).reshape(*ids.shape, -1)

    def layers_of(self, component: Part) -> Sequence[int]:
        if component == "heads":
            return [layer for layer, found in enumerate(self.structure.attention, 1) if found]
        check_component(component)
        return range(0 if component == "residual" else 1, self.layers + 1)

    def rerun(
        self,
        trace: Trace,
        rows: Tensor,
        patches: Sequence[Patch],
        *,
        layer: int | None = None,
        last_only: bool = False,
    ) -> Tensor:
        """The residual state at `layer` (the last, by default) of the trace's `rows`, which may repeat, once patched.

        Shaped (rows, positions, width), or (rows, width) for the last position with `last_only`. Runs only the blocks
        from the lowest patch up to `layer`, and their linear layers only from each row's first patched position on.

        In a model that feeds back, the patches hold in every pass. With a `layer`, they act upwards in one pass alone.
        """
        whole, layer = self.feeds_back and layer is None, self.layers if layer is None else layer
        ids = trace.ids[rows]
        require(0 <= layer <= self.layers, f"There is no layer {layer} in a model of {self.layers} blocks.")
        for patch in patches:
            require(patch.layer in self.layers_of(patch.component), f"There is no {patch.component} {patch.layer}.")
            require(patch.where.shape == ids.shape, f"A patch's `where` must be shaped {tuple(ids.shape)}.")
        patches = [patch for patch in patches if patch.layer <= layer]
        start = min((patch.first_block for patch in patches), default=layer)
        state = trace.states["residual", start][rows]

        if whole:
            state = self._run(ids, [((patch.component, patch.layer), patch.apply) for patch in patches], until=layer)
        elif start == layer:
            for patch in patches:
                state = patch.apply(state)
        else:
            patched = torch.stack([patch.where.cpu() for patch in patches]).any(0)
            reached = patched.cumsum(1) > 0
            # A patch inside the lowest block leaves that block's input as it was.
            entering = patched & any(patch.component == "residual" for patch in patches)
            read = reached & (torch.arange(ids.shape[1]) == ids.shape[1] - 1) if last_only else reached
            edits: list[tuple[Site, Edit]] = [(("residual", start), partial(_replace, state))]
            edits += [((patch.component, patch.layer), patch.apply) for patch in patches]
            with without_runner(self.model) if self.feeds_back else nullcontext(), ExitStack() as stack:
                for block in range(start, layer):
                    for module in trace.reusable.keys() & self.structure.tokenwise[block]:
                        wanted = reached
                        if block == start and module in self.structure.opening:
                            wanted = entering
                        if block == layer - 1 and module in self.structure.closing:
                            wanted = wanted & read
                        only = partial(_run_only, wanted, trace.reusable[module], rows)
                        stack.enter_context(wrapping_forward(module, only))
                state = self._run(ids, edits, until=layer, skip=start if self._can_skip else 0)
        return state[:, -1].clone() if last_only else state

    def logits(self, states: Tensor) -> Tensor:
        """The model's own head on states shaped (..., width): final norm, unembedding, and any scale or cap."""
        tokens = states.reshape(-1, 1, states.shape[-1]).to(self._head_dtype, copy=True)
        with (
            evaluating(self.model),
            without_runner(self.model),
            self._skipping(self.layers),
            self._editing("residual", self.layers, lambda state: tokens.to(state.device)),
        ):
            logits = forward(self.model, torch.zeros(tokens.shape[:2], dtype=torch.long)).logits
        return logits.reshape(*states.shape[:-1], -1)

    def score(self, states: Tensor, targets: Tensor, against: Tensor | None = None) -> Readout:
        """Read states shaped (..., width) against token ids that broadcast to (...), a few logits at a time."""
        shape, vocabulary = states.shape[:-1], self.structure.probe_logits.shape[-1]
        pairs = torch.stack([ids.expand(shape) for ids in (targets, targets if against is None else against)], dim=-1)
        require(((pairs >= 0) & (pairs < vocabulary)).all(), f"A target is not among the {vocabulary} tokens.")
        size = max(1, LOGITS_AT_ONCE // vocabulary)
        chunks, wanted = states.reshape(-1, states.shape[-1]).split(size), pairs.view(-1, 2).split(size)
        parts: list[tuple[Tensor, ...]] = []
        for chunk, ids in zip(chunks, wanted, strict=True):
            logits = self.logits(chunk)
            # A CPU reduces faster in pieces that stay in its cache.
            piece = max(1, CPU_LOGITS_AT_ONCE // vocabulary) if logits.is_cpu else size
            parts += map(_score, logits.split(piece), ids.split(piece))
        scores = Readout(*(torch.cat(column).view(shape) for column in zip(*parts, strict=True)))
        return scores if against is not None else replace(scores, logit_diff=torch.full(shape, torch.nan))

    def top_tokens(self, states: Tensor) -> Tensor:
        """What greedy decoding makes of states shaped (..., width). It is on the CPU."""
        found = []
        for chunk in states.flatten(0, -2).split(max(1, LOGITS_AT_ONCE // self.structure.probe_logits.shape[-1])):
            logits = self.logits(chunk)
            require(logits.amax(-1).isfinite().all(), _NOT_FINITE)
            found.append(top_tokens(logits).cpu())
        return torch.cat(found).view(states.shape[:-1])

    def _editing(self, component: Part, layer: int, edit: Edit) -> AbstractContextManager[None]:
        if component == "heads":
            return editing_input(self.structure.attention_of(layer).output, edit)
        if component != "residual":
            return editing_output(self.structure.sublayer(component, layer), edit)
        if layer < self.layers:
            return editing_input(self.structure.blocks[layer], edit)
        return editing_output(self.structure.blocks[-1], edit)

    def _skipping(self, count: int) -> AbstractContextManager[None]:
        return skipping(self.structure.blocks, self.structure.block_outputs, count)

    def _run(self, ids: Tensor, edits: Sequence[tuple[Site, Edit]], *, until: int, skip: int = 0) -> Tensor:
        """The residual state at layer `until`, with the edits of each site made in the order given."""
        found = []

        def stop(state: Tensor) -> Tensor:
            if self._runner and self._runner.is_feeding:
                return state
            found.append(state)
            raise _Done

        by_site: dict[Site, list[Edit]] = defaultdict(list)
        for site, edit in edits:
            by_site[site].append(edit)
        by_site["residual", until].append(stop)
        with evaluating(self.model), self._skipping(skip), ExitStack() as stack, suppress(_Done):
            for site, steps in by_site.items():
                stack.enter_context(self._editing(*site, partial(reduce, lambda state, step: step(state), steps)))
            forward(self.model, ids)
        return found[0]

    def _blocks_stand_alone(self, trace: Trace) -> bool:
        """Whether each block needs only the state from those below it. Some share keys and values as well."""
        for block in range(1, self.layers):
            before, expected = (trace.states["residual", layer] for layer in (block, block + 1))
            resume = partial(_replace, before.clone())
            try:
                after = self._run(trace.ids, [(("residual", block), resume)], until=block + 1, skip=block)
            except Exception:
                return False
            if not agree(after, expected, self.structure.tolerance):
                return False
        return True


def _replace(new: Tensor, old: Tensor) -> Tensor:
    return new


def _run_only(wanted: Tensor, recorded: Tensor, rows: Tensor, run: Edit, x: Tensor) -> Tensor:
    """A token-wise module's output: computed for the `wanted` tokens, and as recorded for the rest."""
    if x.shape[:-1] != wanted.shape:
        return run(x)
    output = recorded.index_select(0, rows.to(recorded.device))
    index = wanted.flatten().nonzero()[:, 0]
    if len(index):
        with fast_matmul():
            fresh = run(x.flatten(0, 1).index_select(0, index.to(x.device))[None])[0]
        output.view(wanted.numel(), -1).index_copy_(0, index.to(output.device), fresh)
    return output


def _score(logits: Tensor, pairs: Tensor) -> tuple[Tensor, ...]:
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    targets, rivals = pairs.to(logits.device).split(1, dim=1)
    logprobs = logits.log_softmax(-1)
    top = logits.argmax(-1, keepdim=True)
    top_logprob = logprobs.gather(1, top)[:, 0]
    # No logit exceeds a NaN, so it would pass for rank 0.
    require(not top_logprob.isnan().any(), _NOT_FINITE)
    own = logits.gather(1, targets)
    # Ties go to the lower id, as in greedy decoding: rank 0 means that the model would write the target.
    earlier = torch.arange(logits.shape[1], device=logits.device) < targets
    rank = ((logits > own) | ((logits == own) & earlier)).count_nonzero(-1)
    difference = (own - logits.gather(1, rivals))[:, 0]
    return tuple(x.cpu() for x in (logprobs.gather(1, targets)[:, 0], rank, top[:, 0], top_logprob, difference))
