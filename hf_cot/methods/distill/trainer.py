"""TRL's DistillationTrainer, with hf_cot's sampling, batches and checkpoints."""

from typing import Any

from trl import DistillationConfig, DistillationTrainer

from hf_cot.core.errors import require
from hf_cot.data.chains import ChainDataset
from hf_cot.evaluation.questions import Question
from hf_cot.generation.local import room_for
from hf_cot.methods.distill import DistillSettings
from hf_cot.methods.distill.teacher import load_teacher
from hf_cot.methods.shared.on_policy import OnPolicyAdapter, at_own_positions
from hf_cot.models.positions import position_limit
from hf_cot.training.config import RunConfig
from hf_cot.training.row_checks import has_inherited_noise
from hf_cot.training.stock_methods import check_trl_methods
from hf_cot.training.teachers import Teacher


class DistillTrainer(OnPolicyAdapter, DistillationTrainer):
    """A step samples one output for each of its questions, and the teacher reads it."""

    trl_trainer = DistillationTrainer

    def __init__(self, config: RunConfig, data: ChainDataset, settings: DistillSettings) -> None:
        check_trl_methods(DistillationTrainer, "_get_last_hidden_state")
        require(
            not data.added_noise or has_inherited_noise(config, data),
            "--method distill reads only a row's question, so its noise would change nothing. Name a teacher that was "
            "trained with it.",
        )
        super().__init__(config, data, settings)

    def trainer_arguments(self, model: Any) -> dict[str, Any]:
        teacher = load_teacher(Teacher.open(self.settings.teacher), self, model)
        self.teacher_positions = position_limit(teacher)
        own = {"beta": self.settings.beta, "temperature": self.settings.temperature}
        return self.trl_arguments(model, DistillationConfig, **own) | {"teacher_model": teacher}

    def questions(self, indices: list[int]) -> list[Question]:
        """An output ends where the teacher could read no more of it."""
        asked = super().questions(indices)
        return [each._replace(limit=room_for(each.ids, self.teacher_positions, each.limit)) for each in asked]

    def _generate_single_turn(self, *args: Any, **kwargs: Any) -> list[list[int]]:
        return self.sample_round()

    def _get_last_hidden_state(self, model: Any, *args: Any, **kwargs: Any) -> Any:
        with at_own_positions(model):
            return super()._get_last_hidden_state(model, *args, **kwargs)
