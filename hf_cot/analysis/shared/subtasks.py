"""A run's chains as subtasks, each of which writes one step or the answer, for analyses that look inside the model."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any

from hf_cot.analysis.shared.added_tokens import WithAddedTokens
from hf_cot.analysis.shared.inputs import graph_tokens, is_cot
from hf_cot.core.errors import require
from hf_cot.evaluation.run import Run
from hf_cot.interp.lens import next_tokens
from hf_cot.interp.tracer import Tracer
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.runner import as_asked
from hf_cot.plugins.task_protocols import WalksGraph
from hf_cot.tasks.shared.facts import path_of
from hf_cot.tasks.shared.graph_subtasks import graph_subtasks
from hf_cot.tasks.shared.row_subtasks import row_subtasks
from hf_cot.tasks.shared.subtasks import Subtask, flatten

BATCH_TOKENS = 2048


def writes(tracer: Tracer, asked: list[tuple[list[int], list[int]]]) -> list[bool]:
    """For each input, whether greedy decoding goes on with those tokens."""
    inputs = [ids + tokens[:at] for ids, tokens in asked for at in range(len(tokens))]
    top = iter(next_tokens(tracer, inputs, batch_tokens=BATCH_TOKENS) if inputs else ())
    return [[next(top) for _ in tokens] == tokens for _, tokens in asked]


class Subtasks:
    """Of one run."""

    def __init__(self, run: Run) -> None:
        self.run, self.tracer = run, Tracer(run.model)
        self.is_graph = isinstance(run.chains.task, WalksGraph)
        # A graph's own pieces are those of whole chains. In a form, its rows are cut as those of any task are.
        self.tokens = graph_tokens(run) if self.is_graph and run.chains.form.is_plain else None

    def of(self, rows: list[Any]) -> tuple[list[Any], list[Subtask]]:
        """For rows of one size: each as the subtasks take it, and the subtasks."""
        run, style = self.run, self.run.settings["chain_style"]
        examples: list[Any]
        if self.tokens:
            examples, subtasks = (
                list(map(path_of, rows)),
                graph_subtasks(self.tokens, len(rows[0]["steps"]) + 1, is_cot(run)),
            )
        else:
            examples, subtasks = row_subtasks(run.chains.task, run.tokenizer, rows, run.record.writes, style)
            require(
                not self.is_graph or all(each.leads == examples[0].leads for each in examples),
                f"In the style {style}, what stands between the steps differs from question to question, so this "
                "analysis takes only whole chains. Use a run without --chain_form and --cot_share, or another style.",
            )
        # Rows of one size get the same tokens after their prompts.
        [prompt] = encode_prompts(run.tokenizer, [run.chains.task.write(rows[0], run.record.writes, style)[0]], style)
        if added := as_asked(run.model, [prompt])[0][len(prompt) :]:
            subtasks = [
                WithAddedTokens(each, added, len(flatten(each.pieces(examples[0]))) - len(prompt)) for each in subtasks
            ]
        return examples, subtasks

    def value_tokens(self, example: Any) -> dict[str, int | None]:
        """By name, the token of each step and of the answer. None for one that has several."""
        if self.tokens:
            return {f"e{at}": self.tokens.entity_token(name) for at, name in enumerate(example.entities[1:], 2)}
        return example.parts

    def _right(self, subtask: Subtask, examples: list[Any]) -> list[Any]:
        """Those for which greedy decoding gives the subtask's target, and whatever it has to write first."""
        asked = [[*subtask.lead_in(each), (flatten(subtask.pieces(each)), subtask.target(each))] for each in examples]
        written = iter(writes(self.tracer, [part for parts in asked for part in parts]))
        return [each for each, parts in zip(examples, asked, strict=True) if all(list(islice(written, len(parts))))]

    def walk(self, rows: list[Any], seed: int) -> Iterator[tuple[Subtask, list[Any], list[Any]]]:
        """Each subtask, with the examples that reach it and those that it gets right, in a random order.

        Only chains that are right so far go on, so a step in the input is the one that the model wrote.
        """
        reached, subtasks = self.of(Random(seed).sample(rows, len(rows)))
        for subtask in subtasks:
            right = self._right(subtask, reached)
            yield subtask, reached, right
            reached = right
