"""The teacher's model, once it is sure that its distribution is one over the student's tokens, for the same outputs."""

from pathlib import Path
from typing import Any

from peft.tuners.tuners_utils import BaseTunerLayer

from hf_cot.core.errors import require
from hf_cot.models.identity import check_base
from hf_cot.models.loading import load_tokenizer, load_weights, saved_runner
from hf_cot.models.positions import position_limit
from hf_cot.models.runner import causal_model
from hf_cot.training.method_trainer import MethodTrainer
from hf_cot.training.teachers import Teacher

_LABEL = "have it write the chains with `hf-cot data label`, and train on those"


def _check_vocabulary(teacher: Teacher, student: MethodTrainer) -> None:
    theirs = load_tokenizer(teacher.place, trust_remote_code=student.config.trainer.trust_remote_code).get_vocab()
    own = student.vocabulary.get_vocab()
    apart = sorted(token for token in own.keys() | theirs.keys() if own.get(token) != theirs.get(token))
    require(
        not apart,
        f"The teacher {teacher.name} has another vocabulary than the student: {len(apart):,} tokens have another id "
        f"or none, such as {', '.join(map(repr, apart[:3]))}. Name a teacher with the same tokenizer, or {_LABEL}.",
    )


def _check_writes_alike(teacher: Teacher, student: MethodTrainer) -> None:
    """The student would learn the teacher's way of writing, and be recorded and judged as if it had its own."""
    require(
        not saved_runner(teacher.place),
        f"The teacher {teacher.name} runs only as its own method runs it, and distillation would run it as a stock "
        f"model. Name another, or {_LABEL}.",
    )
    if not (run := teacher.record):
        return
    form = student.data.form
    for mode in ("cot", "direct") if form.has_modes else (student.reasoning,):
        require(
            mode in run.modes,
            f"The student is asked with --reasoning {mode}, and the teacher {teacher.name} was trained to answer "
            f"with {run.writes}. Name a teacher that was trained as the student is asked.",
        )
    pairs: dict[str, tuple[Any, Any]] = {"chain_style": (run.settings["chain_style"], student.style)}
    if student.reasoning == "cot":
        pairs |= {"steps_in": (run.settings.get("steps_in") or "reply", student.data.steps_in or "reply")}
        pairs |= {"same_prompt": (run.settings["same_prompt"], student.config.chains.same_prompt)}
        pairs |= {"chain_form": (run.form.name, form.name), "keep_every": (run.form.keep_every, form.keep_every)}
    for flag, (taught, own) in pairs.items():
        require(
            taught == own,
            f"The teacher {teacher.name} writes with --{flag} {taught}, and the student with {own}. Give it the same.",
        )


def load_teacher(teacher: Teacher, student: MethodTrainer, student_model: Any) -> Any:
    _check_writes_alike(teacher, student)
    _check_vocabulary(teacher, student)
    if teacher.record:
        check_base(teacher.record, Path(teacher.place))
    args = student.config.trainer
    dtype = "float32" if args.device.type == "cpu" else "auto"
    attention = student.config.model.attn_implementation
    model = causal_model(
        load_weights(teacher.place, args.trust_remote_code, dtype=dtype, attn_implementation=attention)
    )
    require(
        not isinstance(model.get_output_embeddings(), BaseTunerLayer),
        f"The teacher {teacher.name} has an adapter on its head, which TRL would pass by. Use `hf-cot merge` first.",
    )
    needed, positions = student.encoded_rows.width, position_limit(model)
    require(
        needed <= positions,
        f"The longest row needs {needed:,} positions, and the teacher {teacher.name} has {positions:,}. Name another.",
    )
    # Models of one family pad their tables to different sizes, with rows that are no tokens.
    size, own = (each.config.get_text_config().vocab_size for each in (model, student_model))
    require(
        size >= own,
        f"The student can write {own:,} ids, and the teacher {teacher.name} reads {size:,}. Name another, or {_LABEL}.",
    )
    if size > own:
        model.resize_token_embeddings(own)
    return model.requires_grad_(False)
