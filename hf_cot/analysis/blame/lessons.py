"""Blaming the noise (D.7): for each wrong chain, the noisy training rows that teach its first wrong entity."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from hf_cot.analysis.shared.inputs import graph_tokens, is_cot, log_probabilities, rows_by_length
from hf_cot.core.errors import require
from hf_cot.evaluation.intervals import share
from hf_cot.evaluation.run import Run
from hf_cot.tasks.shared.facts import Path, path_of
from hf_cot.tasks.shared.graph_tokens import COPY, GraphTokens

_ROWS_AT_ONCE = 256

# (head, relation) -> a wrong tail -> the rows that teach it
Lessons = dict[tuple[str, str], dict[str, list[dict[str, Any]]]]


def _lessons(run: Run, tokens: GraphTokens) -> Lessons:
    """A noisy row teaches each entity that it shows as the tail of the true fact there, and of the one it spells.

    The two differ after a wrong bridge: `e1 r1 r2 -> x e3` also says that (x, r2) leads to e3.
    """
    train, tails = run.chains.splits["train"], tokens.facts.tails
    settings = run.settings
    lessons: Lessons = defaultdict(lambda: defaultdict(list))
    for row in train.filter(train["clean_answer"].is_valid()).to_pylist():
        true, relations = row["entities"], row["relations"]
        prompt, completion = run.chains.task.write(row, run.record.writes, settings["chain_style"])
        written = [*(row["steps"] if is_cot(run) else ()), row["answer"]]
        shown = [*true[: len(true) - len(written)], *written]
        for hop, relation in enumerate(relations):
            for head in dict.fromkeys((true[hop], shown[hop])):
                if tails.get((head, relation)) != shown[hop + 1]:
                    lessons[head, relation][shown[hop + 1]].append({"prompt": prompt, "completion": completion})
    return lessons


def _errors(run: Run, tokens: GraphTokens, paths: list[Path], lessons: Lessons) -> list[dict[str, Any]]:
    """Greedy decoding follows the true chain up to its first wrong token, so one pass over that chain finds it."""
    hops, shown_as = len(paths[0].relations), partial(run.chains.task.shown, style=None)
    names, steps = {token: name for name, token in tokens.entities.items()}, slice(1, hops if is_cot(run) else 1)
    rows = torch.tensor([[*tokens.ids(e[0], relations, e[steps]), tokens.entities[e[-1]]] for e, relations in paths])
    # The part of the chain that each written token is: e2, e3, or a copy such as r2'.
    first = paths[0]
    parts = [*tokens.pieces(first.entities[0], first.relations, first.entities[steps]), f"e{hops + 1}"]
    parts = parts[1 + hops + tokens.closing :]
    shown = len(parts)
    targets = torch.cat([rows[:, -shown:], torch.full((len(rows), 1), run.tokenizer.eos_token_id)], dim=1)
    probabilities = log_probabilities(run, rows, shown + 1).exp()
    wrong, errors, facts = probabilities.argmax(-1) != targets, [], []
    for index in wrong.any(1).nonzero()[:, 0].tolist():
        path, at = paths[index], int(wrong[index].int().argmax())
        odds, part = probabilities[index, at], parts[min(at, shown - 1)]
        hop = int(part[1:-1]) - 1 if part.endswith(COPY) else int(part[1:]) - 2
        true, output = int(targets[index, at]), int(odds.argmax())
        fact = path.entities[hop], path.relations[hop]
        # A chain that ends too early or too late, or copies wrongly, has no wrong tail, so no row could explain it.
        wrong_tail = at < shown and not part.endswith(COPY) and output in names
        taught = lessons.get(fact, {}) if wrong_tail else {}
        facts.append((tokens.ids(fact[0], fact[1:], ()), [true, output]))
        question, teachers = run.tokenizer.decode(rows[index, :-shown]), taught.get(names.get(output, ""), [])
        errors.append(
            {
                "question": question,
                "shown": [shown_as(question), " -> ".join(map(shown_as, teachers[0].values()))] if teachers else None,
                "hop": hop + 1,
                "fact": [*fact, path.entities[hop + 1]],
                "output": names.get(output) or run.tokenizer.decode([output]),
                "wrong_tail": wrong_tail,
                "probability": {"true": float(odds[true]), "output": float(odds[output])},
                "noisy_rows": teachers,
                "chance": len(taught) / (len(names) - 1),
            }
        )
    if facts:
        asked, tails = map(torch.tensor, zip(*facts, strict=True))
        for error, pair in zip(
            errors, log_probabilities(run, asked, 1)[:, 0].gather(1, tails).exp().tolist(), strict=True
        ):
            error["probability_as_one_hop"] = dict(zip(("true", "output"), pair, strict=True))
    return errors


def blame_noise(run: Run, splits: Sequence[str]) -> dict[str, Any]:
    """`chance` is the share that would be explained if each wrong tail were a random entity."""
    require(
        run.chains.fingerprint == run.record.dataset["fingerprint"],
        "Only a run's own noise can be blamed. Leave out --dataset.",
    )
    require(run.chains.noise, "This run's data has no noise to blame. Use a run that was trained with --noise_ratio.")
    tokens = graph_tokens(run)
    lessons, found = _lessons(run, tokens), {}
    chosen = splits or [name for name in run.chains.splits if not name.startswith("train")]
    for name, rows in rows_by_length(run.chains, chosen).items():
        paths = list(map(path_of, rows))
        parts = (paths[start : start + _ROWS_AT_ONCE] for start in range(0, len(paths), _ROWS_AT_ONCE))
        errors = [error for part in parts for error in _errors(run, tokens, part, lessons)]
        found[name] = {
            "n": len(paths),
            "explained": share(sum(bool(error["noisy_rows"]) for error in errors), len(errors)),
            "chance": sum(error["chance"] for error in errors) / len(errors) if errors else None,
            "errors": errors,
        }
    return {"noise": run.chains.noise, "splits": found}
