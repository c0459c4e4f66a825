"""A sweep's `slurm` section as options of sbatch."""

import difflib
import math
import re
from dataclasses import dataclass, field
from typing import Any

from hf_cot.core.errors import HfCotError, require
from hf_cot.plugins.settings import make_settings, settings_of

# The options of sbatch that a sweep cannot pass on, each with what to do instead.
_NOT_PASSED = {
    "cpus_per_task": "Use `cpus`.",
    "cpus_per_gpu": "Use `cpus`.",
    "mem": "Use `memory`.",
    "gpus_per_task": "Use `gpus`, or `gres` for GPUs of one type.",
    "no_requeue": "A run is queued again to go on past its time limit. Take it out.",
    **dict.fromkeys(
        ("output", "error", "open_mode", "signal", "wait", "wrap"), "The sweep needs its own. Take it out."
    ),
    **dict.fromkeys(("array", "nodes", "ntasks", "ntasks_per_node"), "A run is one task on one machine. Take it out."),
}


@dataclass(frozen=True)
class SlurmSettings:
    partition: str | None = None
    """Default: the cluster's."""
    gpus: int = 1
    """For each run, on one machine. With several, a run trains with DDP, and its batch grows by that factor."""
    cpus: int = 4
    """Cores for each run."""
    time: str = "60"
    """For each start of a run: minutes, H:MM:SS or D-HH:MM:SS."""
    memory: str | None = None
    """Such as 32G. Default: the cluster's."""
    account: str | None = None
    """The account to charge."""
    qos: str | None = None
    """The quality of service."""
    constraint: str | None = None
    """The features that a machine must have."""
    others: dict[str, str] = field(default_factory=dict, init=False)
    """Every other key, which goes to sbatch as it is."""

    def __post_init__(self) -> None:
        require(self.gpus >= 0 and self.cpus >= 1, "`slurm` needs 0 or more `gpus` and 1 or more `cpus`. Fix them.")
        require(self.minutes >= 5, f"`slurm.time` is {self.time}, and a run needs 5 minutes to start and to save.")
        for name, value in vars(self).items():
            fits = not isinstance(value, str) or re.fullmatch(r"\S+", value)
            require(fits, f"`slurm.{name}` must be one word, and is {value!r:.60}.")

    @property
    def minutes(self) -> int:
        """Slurm reads 4:00 as four minutes, and people as four hours, so that form is refused."""
        found = re.fullmatch(r"(\d+)|(?:(\d+)-)?(\d+):(\d\d):(\d\d)", self.time)
        if not found:
            raise HfCotError(f"`slurm.time` is {self.time!r:.60}. Give minutes, H:MM:SS or D-HH:MM:SS.")
        plain, days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return plain + (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)

    def sbatch_options(self) -> dict[str, Any]:
        """True stands for an option with no value. A site's default may be never to queue a job again."""
        own = {name: getattr(self, name) for name in ("partition", "account", "qos", "constraint")}
        own |= {"time": self.minutes, "cpus_per_task": self.cpus, "mem": self.memory, "requeue": True}
        own |= {"gpus_per_node": self.gpus} if _gpus_in(self.others) is None else {}
        others = {name: {"true": True, "false": None}.get(value.lower(), value) for name, value in self.others.items()}
        return {name: value for name, value in (own | others).items() if value}


def _gpus_in(options: dict[str, str]) -> int | None:
    """How many GPUs `gres: gpu:a100:2` or `gpus_per_node: a100:2` asks for. None if neither asks for any."""
    gpus = [item for item in options.get("gres", "").split(",") if item.partition(":")[0] == "gpu"]
    require(not (gpus and "gpus_per_node" in options), "`slurm.gres` and `gpus_per_node` both ask for GPUs. Keep one.")
    gpus = options["gpus_per_node"].split(",") if "gpus_per_node" in options else gpus
    counts = [item.rpartition(":")[2] for item in gpus]
    return sum(int(count) if count.isdecimal() else 1 for count in counts) if counts else None


def _check_option(name: str, value: Any) -> None:
    require(name not in _NOT_PASSED, f"`slurm.{name}` cannot be passed to sbatch. {_NOT_PASSED.get(name)}")
    for close in difflib.get_close_matches(name, settings_of(SlurmSettings), n=1, cutoff=0.8):
        raise HfCotError(f"`{name}` is no setting of slurm. Did you mean {close}?")
    require(re.fullmatch(r"[a-z][a-z0-9_]+", name), f"`slurm.{name:.60}` is not the long name of an option of sbatch.")
    is_line = isinstance(value, str) and value and value.isprintable()
    require(is_line, f"`slurm.{name}` takes one line of text, or `true` for an option that has no value.")
    require(name != "requeue" or value.lower() == "true", f"`slurm.requeue` is {value}. {_NOT_PASSED['no_requeue']}")


def read_slurm(section: dict[str, Any]) -> SlurmSettings:
    given = {str(key).replace("-", "_"): value for key, value in section.items()}
    require(len(given) == len(section), "`slurm` has one key in two spellings. Keep one.")
    others = {name: given.pop(name) for name in list(given) if name not in settings_of(SlurmSettings)}
    for name, value in others.items():
        _check_option(name, value)
    gpus = _gpus_in(others)
    settings = make_settings(SlurmSettings, {"gpus": gpus} | given, "slurm")
    require(gpus in (None, settings.gpus), f"`slurm` asks for {gpus} GPUs, and `gpus` is {settings.gpus}. Keep one.")
    settings.others.update(others)
    return settings
