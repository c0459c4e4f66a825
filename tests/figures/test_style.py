import io
import warnings

import pytest
from matplotlib.colors import to_hex

from hf_cot.analysis.shared.roles import Roles
from hf_cot.figures import text
from hf_cot.figures.curves import learning_curves
from hf_cot.figures.heat_maps import heat_map
from hf_cot.figures.style import readable
from tests.figures.test_heat_maps import record
from tests.support import level_curve


def curves(*splits):
    return learning_curves([level_curve(*splits)])


@pytest.mark.parametrize(
    ("raw", "words"),
    [
        ("test_ood", "OOD test"),
        ("test_id_1digit and test_ood_20digit", "ID test, 1 digit and OOD test, 20 digits"),
        ("test_rare_cases", "test, rare_cases"),
        ("direct, noise_ratio 0.2", "without CoT, noise ratio 0.2"),
        ("latest_idea", "latest_idea"),
    ],
)
def test_names_are_readable(raw, words):
    assert readable(raw) == words


def test_legends_have_one_order_and_each_line_its_own_colour():
    splits = ["atomic_id", "test", "train_sample", "test_ood", "test_rare", "test_id"]
    for figure in (curves(*splits), curves(*splits[3:], *splits[:2], splits[2])):
        labels = [label.get_text() for label in figure.legends[0].get_texts()]
        assert labels[:2] + labels[4:] == ["ID test", "OOD test", "training questions", "ID facts"]
        assert len({to_hex(line.get_color()) for line in figure.axes[0].lines}) == len(splits)


def test_pieces_are_named_by_their_role():
    assert (
        Roles("e3").words("e1 r1 / r2 e2 (unclear), e3") == "start, relation 1 / relation 2, bridge (unclear), answer"
    )
    assert Roles("e4").words("e3 r1' step 1:") == "bridge 2, relation 1 (copy) step 1:"


def test_a_patching_map_shows_its_donor():
    [above] = heat_map(record("residual", donor_tokens=["$x$", "other", " a\n"])).axes[0].child_axes
    assert [label.get_text() for label in above.get_xticklabels()][:2] == ["$x$", "other"]


@pytest.mark.parametrize("has_fonts", [True, False])
def test_no_character_is_drawn_as_a_box(has_fonts, monkeypatch):
    if not has_fonts:
        monkeypatch.setattr(text, "_family_with", lambda character: None)
    figure = heat_map(record("lens", tokens=["東京", "서울", "é"], target="北京", top_tokens=[["東", "b", "c"]] * 2))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure.savefig(io.BytesIO(), format="pdf")
    first = figure.axes[0].get_xticklabels()[0].get_text()
    assert first == ("東京" if text._family_with("東") else r"\u6771\u4eac")
