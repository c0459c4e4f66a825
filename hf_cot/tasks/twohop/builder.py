"""Asking a model what it already knows, to choose the two-hop questions to train and to test on (E.1)."""

import hashlib
import json
from pathlib import Path
from typing import Any

from tqdm import tqdm

from hf_cot.core.errors import require
from hf_cot.core.files import read_json, write_json
from hf_cot.core.hub.local_paths import source_label
from hf_cot.data.chains import ChainDataset
from hf_cot.evaluation.generation import generate
from hf_cot.models.encoding import encode_prompts
from hf_cot.models.isolation import isolated
from hf_cot.models.loading import load_for_inference, load_tokenizer
from hf_cot.models.positions import position_limit
from hf_cot.tasks.twohop import TwoHop, first_line
from hf_cot.tasks.twohop.queries import read_queries, select_subsets

# As in Biran et al.
NEW_TOKENS = 10
# Outputs are saved here as they come, so many at a time. It is hidden, and so no part of the dataset.
SAVED_OUTPUTS = ".outputs"
_CHUNK = 512


def _identity(model: Any, name: str) -> str:
    """Tells apart two models of one name, such as a folder that was trained again, by a sample of every weight."""
    digest = hashlib.sha256(f"{source_label(name)} {model.dtype}".encode())
    for weight in model.parameters():
        digest.update(weight.detach().flatten()[:: max(1, weight.numel() // 256)].float().cpu().numpy().tobytes())
    return digest.hexdigest()


def saved_outputs(
    name: str, prompts: set[str], folder: Path, batch_size: int, trust_remote_code: bool
) -> dict[str, str]:
    """The first line of each prompt's greedy continuation. Only those that the folder lacks are generated."""
    with isolated():
        tokenizer = load_tokenizer(name, trust_remote_code=trust_remote_code)
        model = load_for_inference(name, trust_remote_code)
    texts = sorted(prompts)
    ids = dict(zip(texts, encode_prompts(tokenizer, texts), strict=True))
    texts.sort(key=lambda text: -len(ids[text]))
    require(
        len(ids[texts[0]]) + NEW_TOKENS <= position_limit(model),
        f"The prompt {texts[0]!r:.60} leaves no room for an answer in the model's positions. Remove its row.",
    )
    identity = _identity(model, name)
    outputs: dict[str, str] = {}
    folder.mkdir(parents=True, exist_ok=True)
    with tqdm(total=len(texts), desc="Asking the model", unit="prompt") as bar:
        for start in range(0, len(texts), _CHUNK):
            chunk = texts[start : start + _CHUNK]
            path = (
                folder / f"{hashlib.sha256(json.dumps([identity, NEW_TOKENS, chunk]).encode()).hexdigest()[:16]}.json"
            )
            if not path.exists():
                rows, limits = [ids[text] for text in chunk], [NEW_TOKENS] * len(chunk)
                written = generate(model, tokenizer, rows, limits, batch_size, TwoHop().has_answered)
                write_json(path, {text: first_line(output.text) for text, output in zip(chunk, written, strict=True)})
            outputs |= read_json(path)
            bar.update(len(chunk))
    return outputs


def build_twohop(folder: Path, settings: TwoHop.Settings) -> ChainDataset:
    (queries, counts), limit = read_queries(settings.queries), settings.limit
    if limit and limit < len(queries):  # from all over the file, which may be sorted
        queries = [queries[index * len(queries) // limit] for index in range(limit)]
        counts["questions_asked"] = limit
    prompts = {prompt for query in queries for prompt in query.prompts.values()}
    options = settings.batch_size, settings.trust_remote_code
    return select_subsets(queries, saved_outputs(settings.model, prompts, folder / SAVED_OUTPUTS, *options), counts)
