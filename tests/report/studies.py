"""Studies whose saved numbers a test chooses, so that it knows what a report must say."""

import csv
from dataclasses import replace

from hf_cot.core.blocks import Picture
from hf_cot.core.files import write_json, write_json_lines
from hf_cot.store.runs import RunRecord
from hf_cot.store.scores import Score, ScoreSheet, wilson_interval
from tests.support import REPOSITORY

RELEASED = REPOSITORY / "tests/released"


def table(report, name):
    with (report / f"tables/{name}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def sheet(accuracies):
    """A key is a split, or a split with a group and its size."""
    rows = []
    for key, value in accuracies.items():
        place = dict(zip(("split", "group", "size"), key if isinstance(key, tuple) else [key], strict=False))
        rows += [
            Score("n", 100, 100, **place),
            Score("accuracy", value, 100, *wilson_interval(100 * value, 100), **place),
        ]
        rows += [Score("size", place["size"], 100, **place)] if place.get("group", "").endswith("digit") else []
    return ScoreSheet(rows)


def write_run(folder, curve, tokens=100, data=None, results=None, **settings):
    """`curve` has the accuracies at steps 0, 10, 20 and so on, and the last are final. A step has so many `tokens`."""
    run = RunRecord.open(RELEASED / "fdb63a0/study/first")
    settings = run.settings | {"seed": 0, "per_device_train_batch_size": 8} | settings
    built = run.dataset["build"] | {"settings": run.dataset["build"]["settings"] | (data or {}).get("settings", {})}
    dataset = run.dataset | {"shortcuts": {}, "build": built} | (data or {})
    dataset["source"] = dataset["source"] | {"fingerprint": str(dataset["rows_trained"])}
    folder.mkdir(parents=True)
    replace(run, folder=folder, settings=settings, dataset=dataset).save()
    logs = [
        {"step": 10 * at, "epoch": at / 2, "train_seconds": at, "scores": sheet(point).records()}
        | ({"train_tokens": 10 * at * tokens} if tokens else {})
        for at, point in enumerate(curve)
    ]
    write_json_lines(folder / "history.jsonl", logs if curve[1:] else [])
    write_json(folder / "eval_scores.json", {"format_version": 2, "scores": logs[-1]["scores"]})
    write_json(folder / "eval_results.json", sheet(curve[-1]).keyed())
    steps = logs[-1]["step"] or 10
    totals = {"train_steps": steps, "epoch": 1, "train_runtime": 9, "train_eval_runtime": 1}
    write_json(folder / "train_results.json", totals | {"train_tokens": tokens and steps * tokens} | (results or {}))


def write_sweep(folder, cells):
    """Each cell is its place in the grid, and for each seed the keywords of `write_run`."""
    listed = []
    for place, seeds in cells:
        names = [f"{len(listed)}-{seed}" for seed in range(len(seeds))]
        for seed, (name, keywords) in enumerate(zip(names, seeds, strict=True)):
            write_run(folder / "runs" / name, seed=seed, **keywords)
        listed.append({"settings": place, "runs": names})
    summary = {"title": None, "seeds": list(range(len(cells[0][1]))), "cells": listed, "untuned": [], "failed": []}
    write_json(folder / "hf_cot_sweep.json", {"format_version": 2} | summary)
    return folder


def figures(blocks):
    return {block.name: block.figure for block in blocks if isinstance(block, Picture)}


def tables(blocks):
    return {block.name: block.rows for block in blocks if hasattr(block, "rows")}


def lines(axes):
    return [(list(line.get_xdata()), [round(y, 6) for y in line.get_ydata()]) for line in axes.lines]


def legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]
