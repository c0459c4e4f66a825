"""Accuracy against costs, swept numbers and sizes."""

import pytest

import hf_cot
from hf_cot.data.groups import size_record
from hf_cot.figures.accuracy import short_number
from hf_cot.report.sections.learning import learning
from hf_cot.report.sections.methods import methods
from hf_cot.report.sections.sizes import by_size
from hf_cot.report.sections.swept import by_setting
from hf_cot.store.study import open_study
from tests.report.studies import RELEASED, figures, legend, lines, tables, write_run, write_sweep


def curve(*values, split="test_ood"):
    return [{split: value} for value in values]


def blocks(section, folder):
    return list(section(open_study(folder)))


def test_each_cost_has_one_figure_and_seeds_that_never_learn_are_not_averaged_away(tmp_path):
    quick = [(0, 0.9, 1, 1), (0, 0.5, 0.95, 0.8), (0, 0.1, 0.2, 0.3)]
    slow = [(0, 0, 0, 0.9), (0, 0, 0, 0.89), (0, 0, 0, 0)]
    arms = [
        ({"variant": r"_<b>$\nope$"}, [{"curve": curve(*v), "tokens": 100 + seed} for seed, v in enumerate(quick)]),
        ({"variant": "slow"}, [{"curve": curve(*v), "tokens": 50, "gradient_accumulation_steps": 2} for v in slow]),
    ]
    found = blocks(learning, write_sweep(tmp_path, arms))
    drawn, listed = figures(found), tables(found)
    assert list(drawn) == ["accuracy-by-step", "accuracy-by-tokens", "accuracy-by-rows", "curves"]
    means = [0, 0.5, 0.716667, 0.7], [0, 0, 0, 0.596667]
    for name, each in (("step", (10, 10)), ("tokens", (1010, 500)), ("rows", (80, 160))):
        [axes] = drawn[f"accuracy-by-{name}"].axes
        assert lines(axes) == [([0, x, 2 * x, 3 * x], y) for x, y in zip(each, means, strict=True)]
        assert set(axes.collections[0].get_paths()[0].vertices[:, 1]) == {0, 0.1, 0.9, 0.2, 1, 0.3}
    assert legend(drawn["accuracy-by-tokens"]) == [r"_<b>$\nope$", "slow"]
    assert [row[2:] for row in listed["learnt"][1:]] == [
        ["2 of 3", "20", "160", "2,020", "2"],
        ["1 of 3", "never", "never", "never", "never"],
    ]
    assert [row[1] for row in listed["learnt-tokens"][1:]] == ["1,000 / 2,020 / never", "1,500 / never / never"]
    assert [row[1] for row in listed["learnt-rows"][1:]] == ["80 / 160 / never", "480 / never / never"]


def test_tokens_count_earlier_runs_and_are_never_guessed(tmp_path):
    write_run(tmp_path / "first", curve(0, 1))
    write_run(tmp_path / "later", curve(1, 1), init_from="first", results={"earlier_tokens": 1000})
    write_run(tmp_path / "of-checkpoint", curve(1, 1), init_from="first/checkpoint-5")
    write_run(tmp_path / "packed", curve(0, 1), tokens=None, packing=True, data={"rows_trained": 70})
    write_run(tmp_path / "sampled", curve(0.4), results={"sampled_tokens": 500})
    write_run(tmp_path / "total", curve(0, 0, 1), tokens=None, results={"train_tokens": 700})
    found = blocks(learning, tmp_path)
    [axes], listed = figures(found)["accuracy-by-tokens"].axes, tables(found)
    assert lines(axes) == [([0, 1000], [0, 1]), ([1000, 2000], [1, 1]), ([1500], [0.4]), ([700], [1])]
    assert axes.get_xlabel() == "tokens, with earlier runs"
    assert any(
        "not on record" in block and "of-checkpoint; packed; total." in block
        for block in found[:6]
        if isinstance(block, str)
    )
    assert [row[1] for row in listed["learnt-tokens"][1:]] == ["1,000", "1,000", "not recorded", "not recorded", "700"]
    assert listed["learnt-rows"][-2] == ["packed", "35"]


def test_a_released_sweep_without_tokens_has_no_figure_of_them():
    study = open_study(RELEASED / "4e20aa2/sweep/runs")
    found = list(learning(study))
    assert list(figures(found)) == ["accuracy-by-step", "accuracy-by-rows", "curves"]
    assert any("tokens are not on record" in block for block in found if isinstance(block, str))


def test_every_test_has_a_panel_whatever_its_name_and_whichever_arm_has_it(tmp_path):
    shared = ["train_sample_sums", "atomic_id_graph", "test_ood_sums", "test_id_sums", "test_id_graph", "validation"]
    shared += [("test_id_graph", "2hop", 2), ("test_id_graph", "3hop", 3), ("test_ood_sums", "9digit", 9)]
    write_run(tmp_path / "one", [dict.fromkeys(shared, 0.5)] * 2)
    write_run(tmp_path / "two", [dict.fromkeys([*shared, "test_ood_sums_direct"], 0.5)] * 2)
    panels = figures(blocks(learning, tmp_path))["accuracy-by-step"].axes
    assert {axes.get_title(): len(axes.lines) for axes in panels} == {
        "ID test, sums": 2,
        "ID test, graph, 2 hops": 2,
        "ID test, graph, 3 hops": 2,
        "OOD test, sums": 2,
        "OOD test, sums_direct": 1,
        "validation": 2,
    }


def test_a_sweep_of_dataset_sizes_has_one_figure_against_the_rows(tmp_path):
    ends = {
        "cot": {100: (0.2, 0.4), 1000: (0.9, 0.8), 10_000: (1, 1)},
        "direct": dict.fromkeys((100, 1000, 10_000), (0, 0.1)),
    }
    cells = []
    for rows in (1000, 100, 10_000):
        data = {"rows_trained": rows, "settings": {"train_rows": rows}}
        for arm in ends:
            seeds = [{"curve": curve(value), "data": data, "reasoning": arm} for value in ends[arm][rows]]
            cells.append(({"data.train-rows": str(rows), "reasoning": arm}, seeds))
    found = blocks(by_setting, write_sweep(tmp_path, cells))
    [(name, figure)] = figures(found).items()
    assert (name, figure.axes[0].get_xscale()) == ("accuracy-by-training_rows", "log")
    assert lines(figure.axes[0]) == [([100, 1000, 10_000], [0.3, 0.85, 1]), ([100, 1000, 10_000], [0.05] * 3)]
    assert legend(figure) == ["with CoT", "without CoT"]
    assert tables(found)["learnt-by-training_rows"][1:] == [
        ["cot", "test_ood", "1,000 / 10,000", "10,000 / 10,000"],
        ["direct", "test_ood", "none / none", "none / none"],
    ]


def test_any_swept_number_is_an_axis_but_no_seed_and_many_arms_get_rows_of_panels(tmp_path):
    cells = [
        (
            {"noise_seed": str(seed), "dropout": str(share)},
            [{"curve": curve(0, value), "dropout": share, "noise_seed": seed}] * (1 if (seed, share) == (1, 0) else 2),
        )
        for seed in (0, 1)
        for share, value in ((0, 1), (0.01, 0.95), (0.1, 0.5), (1, 0))
    ]
    found = blocks(by_setting, write_sweep(tmp_path, cells))
    [(name, figure)] = figures(found).items()
    assert (name, figure.axes[0].get_xscale()) == ("accuracy-by-dropout", "symlog")
    assert lines(figure.axes[0])[0] == ([0, 0.01, 0.1, 1], [1, 0.95, 0.5, 0])
    assert [row[3] for row in tables(found)["learnt-by-dropout"][1:]] == ["0.01 / 0.01", "0.01 / runs missing"]
    by_step = figures(blocks(learning, tmp_path))["accuracy-by-step"]
    assert [axes.get_title() for axes in by_step.axes] == ["noise seed 0: OOD test", "noise seed 1: OOD test"]
    assert legend(by_step) == ["dropout 0", "dropout 0.01", "dropout 0.1", "dropout 1"]


def test_runs_without_a_grid_are_joined_only_if_they_differ_in_one_number(tmp_path):
    for width, seed, value in ((16, 0, 0.25), (16, 1, 0.75), (32, 0, 1)):
        write_run(tmp_path / f"alike/{width}-{seed}", curve(value), n_embd=width, seed=seed)
        write_run(tmp_path / f"unlike/{width}-{seed}", curve(value), n_embd=width, seed=seed, learning_rate=1 / width)
        write_run(
            tmp_path / f"other/{width}-{seed}", curve(value), n_embd=width, seed=seed, data={"fingerprint": str(seed)}
        )
    write_run(tmp_path / "alike/apart", curve(0), n_embd=64, reasoning="direct")
    picture = blocks(by_setting, tmp_path / "alike")[0]
    assert (picture.name, lines(picture.figure.axes[0])) == ("accuracy-by-n_embd", [([16, 32], [0.5, 1])])
    assert picture.title.endswith("differ in more: apart")
    assert blocks(by_setting, tmp_path / "unlike") == blocks(by_setting, tmp_path / "other") == []


def test_a_tick_loses_no_digit():
    numbers = 0.003, 256, 1024, 1500, 20_000, 2_500_000, 3e9
    assert list(map(short_number, numbers)) == ["0.003", "256", "1,024", "1.5k", "20k", "2.5M", "3B"]


def sized(unit, **tests):
    groups = {(split, f"{size}{unit}", size): 0.5 for split, sizes in tests.items() for size in sizes}
    return [dict.fromkeys(tests, 0.5) | groups]


@pytest.mark.parametrize(
    ("trained", "bands", "labels"),
    [
        ({"trained": [1, 3]}, [(2.5, 3.5)], ["hops", "trained on 1 to 3"]),
        ({"trained": [1, 2]}, [], ["hops (trained on 1 to 2)"]),
        ({"trained": [1, 5], "gaps": [2, 3, 4]}, [(4.5, 5.5)], ["hops", "trained on 1, 5"]),
    ],
)
def test_only_trained_sizes_that_have_a_score_are_shaded(trained, bands, labels, tmp_path):
    write_run(tmp_path / "run", sized("hop", test_id=(3, 4, 5)), data={"size": {"unit": "hop", "splits": {}} | trained})
    [figure] = figures(blocks(by_size, tmp_path / "run")).values()
    assert [(band.get_x(), band.get_x() + band.get_width()) for band in figure.axes[0].patches] == bands
    assert [figure.axes[0].get_xlabel(), *legend(figure)[1:]] == labels


def test_hop_counts_that_training_skips_are_recorded():
    graph = {"entities": 12, "relations": 6, "out_degree": 6, "ood_fraction": 0.3, "ratio": 1}
    record = size_record(hf_cot.build("composition", hops=4, **graph).chains)
    assert (record["trained"], record["gaps"]) == ([1, 4], [2, 3])


def test_an_ood_test_is_joined_to_its_own_id_test(tmp_path):
    tests = {"test_id": (1, 2), "test_ood": (3, 4), "test_id_direct": (1, 2), "test_ood_direct": (3, 4)}
    write_run(
        tmp_path / "run", sized("digit", **tests), data={"size": {"unit": "digit", "trained": [1, 2], "splits": {}}}
    )
    drawn = figures(blocks(by_size, tmp_path / "run"))
    assert list(drawn) == ["by-size-test_id and test_ood", "by-size-test_id_direct and test_ood_direct"]
    assert all(lines(figure.axes[0]) == [([1, 2, 3, 4], [0.5] * 4)] for figure in drawn.values())


def test_the_cost_table_names_the_method_and_the_reasoning_apart():
    header, *rows = tables(blocks(methods, RELEASED / "fdb63a0/methods"))["cost"]
    assert header[:3] == ["setting", "method", "reasoning"]
    assert ["plain", "sft", "cot"] in [row[:3] for row in rows]
    assert {row[1] for row in rows} == {"sft", "latent"}
