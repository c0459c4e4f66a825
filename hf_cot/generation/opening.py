"""The generator of a saved model. Its files name its weights, so its outputs can be kept."""

from importlib.metadata import version

from hf_cot.generation.generator import Generator
from hf_cot.generation.kept import KeptOutputs
from hf_cot.generation.local import LocalGenerator
from hf_cot.generation.served import ServedGenerator
from hf_cot.generation.settings import GenerationSettings
from hf_cot.models.identity import model_identity
from hf_cot.models.loading import saved_runner
from hf_cot.models.saved import SavedModel
from hf_cot.store.sources import plugin_code


def open_generator(saved: SavedModel, settings: GenerationSettings, tasks: list[str], style: str | None) -> Generator:
    """Outputs are kept by the `tasks` and their code too, since those say when one has answered."""
    runner = saved_runner(saved.name)
    code = plugin_code(*tasks, method=runner["method"] if runner else None)
    origin: list[object] = [model_identity(saved.name), runner, *tasks, code, style, saved.attention, version("hf_cot")]
    generator: Generator
    if settings.server:
        generator = ServedGenerator(saved, style, settings)
        origin += [generator.client.listed.weights]
    else:
        default = saved.run.settings["per_device_eval_batch_size"] if saved.run else None
        generator = LocalGenerator(saved.model, saved.tokenizer, style, settings.batch_size or default)
    generator.kept = KeptOutputs(saved.kept_in, [*origin, generator.source, generator.ends]) if saved.kept_in else None
    return generator
