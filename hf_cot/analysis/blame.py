"""Blaming the noise (D.7): for each wrong chain, the noisy training rows that teach its first wrong entity."""

from collections import defaultdict
from typing import Any

import torch

from hf_cot.analysis.facts import COPY, Path, paths_by_length
from hf_cot.analysis.shares import share
from hf_cot.analysis.subject import Subject
from hf_cot.errors import require

_ROWS_AT_ONCE = 256

# (head, relation) -> a wrong tail -> the rows that teach it
Lessons = dict[tuple[str, str], dict[str, list[dict[str, Any]]]]


def _lessons(subject: Subject) -> Lessons:
    """A noisy row teaches each entity that it shows as the tail of the true fact there, and of the one it spells.

    The two differ after a wrong bridge: `e1 r1 r2 -> x e3` also says that (x, r2) leads to e3.
    """
    train, tails = subject.data.splits["train"], subject.reader.facts.tails
    settings = subject.run.settings
    lessons: Lessons = defaultdict(lambda: defaultdict(list))
    for row in train.filter(train["clean_answer"].is_valid()).to_pylist():
        true, relations = row["entities"], row["relations"]
        prompt, completion = subject.data.task.write(row, settings["reasoning"], settings["chain_style"])
        written = [*(row["steps"] if subject.cot else ()), row["answer"]]
        shown = [*true[: len(true) - len(written)], *written]
        for hop, relation in enumerate(relations):
            for head in dict.fromkeys((true[hop], shown[hop])):
                if tails.get((head, relation)) != shown[hop + 1]:
                    lessons[head, relation][shown[hop + 1]].append({"prompt": prompt, "completion": completion})
    return lessons


def _errors(subject: Subject, paths: list[Path], lessons: Lessons) -> list[dict[str, Any]]:
    """Greedy decoding follows the true chain up to its first wrong token, so one pass over that chain finds it."""
    reader, hops = subject.symbols("blame"), len(paths[0].relations)
    names, steps = {token: name for name, token in reader.entities.items()}, slice(1, hops if subject.cot else 1)
    rows = torch.tensor([[*reader.ids(e[0], relations, e[steps]), reader.entities[e[-1]]] for e, relations in paths])
    # The part of the chain that each written token is: e2, e3, or a copy such as r2'.
    first = paths[0]
    parts = [*reader.pieces(first.entities[0], first.relations, first.entities[steps]), f"e{hops + 1}"][1 + hops :]
    shown = len(parts)
    targets = torch.cat([rows[:, -shown:], torch.full((len(rows), 1), subject.tokenizer.eos_token_id)], dim=1)
    probabilities = subject.log_probabilities(rows, shown + 1).exp()
    wrong, errors = probabilities.argmax(-1) != targets, []
    for index in wrong.any(1).nonzero()[:, 0].tolist():
        path, at = paths[index], int(wrong[index].int().argmax())
        odds, part = probabilities[index, at], parts[min(at, shown - 1)]
        hop = int(part[1:-1]) - 1 if part.endswith(COPY) else int(part[1:]) - 2
        true, output = int(targets[index, at]), int(odds.argmax())
        fact = path.entities[hop], path.relations[hop]
        # A chain that ends too early or too late, or copies wrongly, has no wrong tail, so no row could explain it.
        wrong_tail = at < shown and not part.endswith(COPY) and output in names
        taught = lessons.get(fact, {}) if wrong_tail else {}
        alone = subject.log_probabilities(torch.tensor([reader.ids(fact[0], fact[1:], ())]), 1)[0, 0].exp()
        errors.append(
            {
                "question": subject.tokenizer.decode(rows[index, :-shown]),
                "hop": hop + 1,
                "fact": [*fact, path.entities[hop + 1]],
                "output": names.get(output) or subject.tokenizer.decode([output]),
                "wrong_tail": wrong_tail,
                "probability": {"true": float(odds[true]), "output": float(odds[output])},
                "probability_as_one_hop": {"true": float(alone[true]), "output": float(alone[output])},
                "noisy_rows": taught.get(names.get(output, ""), []),
                "chance": len(taught) / (len(names) - 1),
            }
        )
    return errors


def blame_noise(subject: Subject, splits: list[str] | None = None) -> dict[str, Any]:
    """`chance` is the share that would be explained if each wrong tail were a random entity."""
    subject.symbols("blame")
    require(subject.data.noise, "This run's data has no noise to blame. Use a run that was trained with --noise_ratio.")
    lessons, found = _lessons(subject), {}
    chosen = splits or [name for name in subject.data.splits if not name.startswith("train")]
    for name, paths in paths_by_length(subject.data, chosen).items():
        parts = (paths[start : start + _ROWS_AT_ONCE] for start in range(0, len(paths), _ROWS_AT_ONCE))
        errors = [error for part in parts for error in _errors(subject, part, lessons)]
        found[name] = {
            "n": len(paths),
            "explained": share(sum(bool(error["noisy_rows"]) for error in errors), len(errors)),
            "chance": sum(error["chance"] for error in errors) / len(errors) if errors else None,
            "errors": errors,
        }
    return subject.header() | {"noise": subject.data.noise, "splits": found}
