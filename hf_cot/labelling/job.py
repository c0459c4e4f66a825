"""Labelling from start to end: the folder, the teacher's rows, the tests, and the record."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hf_cot.core.errors import require
from hf_cot.core.notices import notify
from hf_cot.data.chains import LEFT_OUT_AS_TRAINED, ChainDataset
from hf_cot.data.derived import check_clean_tests
from hf_cot.data.edits import checked_edit
from hf_cot.data.folder import (
    MANIFEST,
    AnotherDataset,
    claimed_for_dataset,
    describe,
    locate_dataset,
    read_dataset,
    read_manifest,
    write_dataset,
)
from hf_cot.data.mixing import repeated_to_weights
from hf_cot.data.mixture import rows_by_part
from hf_cot.data.sameness import all_of
from hf_cot.data.teachers import LABEL_EDIT, drops_text, label_sentence
from hf_cot.labelling.asking import Labeller, true_rows
from hf_cot.labelling.seen_tests import check_unseen_tests, seen_by_teacher
from hf_cot.labelling.settings import LabelSettings
from hf_cot.labelling.teacher import Teacher, open_teacher
from hf_cot.plugins.builds import EDITS, TEACHERS
from hf_cot.store.layout import KEPT_OUTPUTS


def _is_done(folder: Path, request: dict[str, Any]) -> bool:
    """Whether the folder holds the rows of this very request. It is refused if it holds any others."""
    if not (folder / MANIFEST).exists():
        return False
    build = read_manifest(folder)["build"]
    last = build.get(TEACHERS, [{}])[-1]
    if any(last.get(key) != value for key, value in request.items()) or not build[EDITS][-1].startswith(LABEL_EDIT):
        raise AnotherDataset(folder)
    return True


def _in_source_shares(train: pa.Table, source: ChainDataset) -> pa.Table:
    """Each part of a mixture keeps its share of the rows, however many of the teacher's outputs it has kept."""
    parts, shares = rows_by_part(train), {name: float(part.sizes["train"]) for name, part in source.parts.items()}
    for name in shares:
        require(name in parts, f"The teacher wrote no row that can be kept for the part {name}. Label the others.")
    return pa.concat_tables(repeated_to_weights(parts, shares).values())


def _dataset(teacher: Teacher, train: pa.Table, record: dict[str, Any]) -> ChainDataset:
    source = teacher.source
    splits = source.splits | {"train": _in_source_shares(train, source) if source.is_mixture else train}
    counts, notes = {key: n for key, n in source.counts.items() if key.endswith(LEFT_OUT_AS_TRAINED)}, []
    for split, seen in seen_by_teacher(ChainDataset(splits), teacher.trained).items():
        splits[split], key = splits[split].filter(~seen), f"{split}_{LEFT_OUT_AS_TRAINED}"
        counts[key] = counts.get(key, 0) + int(seen.sum())
        notes.append(f"The teacher was trained on {seen.sum():,} questions of {split}, so they are left out of it.")
    trained = all_of([teacher.trained, source.teacher_questions])
    data = checked_edit(splits, [describe(source)], trained, label_sentence(record))
    build = data.build | {TEACHERS: [*data.build.get(TEACHERS, ()), record]}
    return replace(data, build=build, counts=counts | data.counts, notes=(*notes, *data.notes))


def _labelled(teacher: Teacher, settings: LabelSettings, request: dict[str, Any]) -> ChainDataset:
    source, labeller = teacher.source, Labeller(teacher, settings)
    train = labeller.labelled(true_rows(source))
    results = labeller.results()
    require(results["questions"], "Every training row is a fact, so there is no chain to write. Use another dataset.")
    require(
        results["kept"],
        f"None of the teacher's {results['outputs']:,} outputs can be kept: {drops_text(results)}. Use another "
        "teacher, or another --style, --max-new-tokens or --keep.",
    )
    record = {"teacher": teacher.name, "run": teacher.run_record(), **request, "results": results}
    return _dataset(teacher, train, record | ({"stretch": labeller.stretch} if labeller.stretch > 1 else {}))


def _usual_folder(source: ChainDataset, request: dict[str, Any]) -> Path:
    digest = hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()
    return Path("data", f"{source.task.name}-labelled-{digest[:8]}")


def label_dataset(
    name: str, dataset: str | None, settings: LabelSettings, out: Path | None, overwrite: bool
) -> tuple[ChainDataset, Path]:
    """The labelled dataset, and the folder that holds it. Until that is written, it keeps the teacher's outputs."""
    require(
        not (out and dataset and out.resolve() == locate_dataset(dataset)[0].resolve()),
        f"{out} holds the dataset to label. Write the teacher's rows to another folder.",
    )
    teacher = open_teacher(name, dataset, settings.trust_remote_code)
    check_clean_tests(teacher.source.splits)
    teacher.source.check_tests()
    check_unseen_tests(teacher)
    request = teacher.request(settings)
    folder = out or _usual_folder(teacher.source, request)
    with claimed_for_dataset(folder):
        if not overwrite and _is_done(folder, request):
            notify(f"{folder} has been labelled already, by these weights and with these settings.")
            return read_dataset(folder), folder
        teacher.saved.kept_in = folder / KEPT_OUTPUTS
        write_dataset(data := _labelled(teacher, settings, request), folder, overwrite)
        teacher.saved.kept_in.unlink(missing_ok=True)
    return data, folder
