"""How often each stage is right, against the size of its circuit."""

from matplotlib.axes import Axes

from hf_cot.analysis.shared.roles import Roles
from hf_cot.core.blocks import Record
from hf_cot.figures.curves import draw_shares, side_by_side
from hf_cot.figures.style import GREY, split_looks


def draw_curves(ax: Axes, stages: list[tuple[int, Record]], roles: Roles, control: str) -> None:
    """`control` names the curve of random edges."""
    if not stages:
        ax.set_axis_off()
        ax.text(0.5, 0.5, "No stage has a circuit.", ha="center")
        return
    looks = split_looks({split: None for _, stage in stages for split in stage["curves"] if split != control})
    looks[control] = {"color": GREY, "linestyle": "--"}
    with side_by_side(ax, len(stages)) as (panels, lines):
        for panel, (number, stage) in zip(panels, stages, strict=True):
            for split in filter(stage["curves"].get, looks):
                lines[split] = draw_shares(panel, stage["sizes"], stage["curves"][split], marker=".", **looks[split])
            lines["the chosen size"] = panel.axvline(stage["size"], color="black", linewidth=0.8, linestyle=":")
            panel.set_xscale("symlog", linthresh=1, linscale=0.3)
            panel.set(xlabel="most edges in the circuit", xlim=(0, None))
            title = f"Stage {number}: {roles.words(stage['target'])}, {len(stage['circuit']):,} edges"
            panel.set_title(title, fontsize=10)
        panels[0].set_ylabel("right, with the circuit alone")
