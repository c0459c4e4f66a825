import io
import math

import numpy as np
import pytest
from matplotlib import rc_context
from numpy.testing import assert_allclose

from hf_cot import HfCotError
from hf_cot.figures.heat_maps import heat_map


def record(kind, **changes):
    entry = {
        "tokens": ["$x$", "<b>", " a\n"],
        "target": r"$\nope$",
        "baseline_logprob": -2.0,
        "logprob": [[-3.0, -2.0, -1.0], [-2.0, -2.0, -0.5]],
        "rank": [[3, 2, 1], [2, 2, 0]],
        "top_tokens": [["$y$", "b", "c"], ["d", "e", "$$"]],
    }
    return {"format_version": 1, "kind": kind, "prompts": [entry | changes]}


def test_lens_shows_probabilities_with_layers_upward():
    axes = heat_map(record("lens")).axes[0]
    assert axes.images[0].get_array()[1, 2] == pytest.approx(math.exp(-0.5))
    assert axes.get_ylim()[0] < axes.get_ylim()[1]
    assert {text.get_position(): text.get_text() for text in axes.texts}[0, 1] == "d"


@pytest.mark.parametrize("kind", ["residual", "attention", "mlp", "back_patch"])
def test_patching_shows_the_change_on_a_scale_centred_on_none(kind):
    image = heat_map(record(kind)).axes[0].images[0]
    assert_allclose(image.get_array(), [[-1, 0, 1], [0, 0, 1.5]])
    assert image.get_clim() == (-1.5, 1.5)


def test_a_missing_cell_differs_from_no_effect_and_from_no_probability():
    cells = {"logprob": [[None, None, -2.0], [-1.0] * 3], "rank": [[None, 9, 2], [0] * 3]}
    values = heat_map(record("mlp", **cells)).axes[0].images[0].get_array()
    assert_allclose(values[0].filled(np.nan), [np.nan, -1, 0])


def test_users_text_is_drawn_as_typed():
    svg = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        heat_map(record("lens")).savefig(svg, format="svg")
    for text in ["$x$", "$y$", "$$", "&lt;b&gt;", r"␣a\n", r"target “$\nope$”"]:
        assert f">{text}</text>" in svg.getvalue()


def test_a_long_prompt_keeps_a_bounded_size_and_names_its_last_token():
    long = record("lens", tokens=[f"t{i}" for i in range(500)], logprob=[[-1.0] * 500] * 2, rank=[[0] * 500] * 2)
    figure = heat_map(long)
    assert figure.get_figwidth() < 30
    assert figure.axes[0].get_xticklabels()[-1].get_text() == "t499"


def test_refusals_name_the_cause():
    with pytest.raises(HfCotError, match="no prompt 1"):
        heat_map(record("lens"), 1)
    with pytest.raises(HfCotError, match="format version"):
        heat_map(record("lens") | {"format_version": 2})
