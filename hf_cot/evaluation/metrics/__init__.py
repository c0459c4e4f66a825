"""`evaluate` modules. Each is a folder with a file of the same name, which `evaluate.load(folder)` accepts."""

from typing import Any

from hf_cot.errors import require


def load_metric(name: str) -> Any:
    """The `evaluate` module `answer_accuracy` or `chain_accuracy`, with no network and no files."""
    from hf_cot.evaluation.metrics.answer_accuracy.answer_accuracy import AnswerAccuracy
    from hf_cot.evaluation.metrics.chain_accuracy.chain_accuracy import ChainAccuracy

    modules = {"answer_accuracy": AnswerAccuracy, "chain_accuracy": ChainAccuracy}
    require(name in modules, f"There is no metric {name!r}. Use {' or '.join(modules)}.")
    return modules[name](keep_in_memory=True)
