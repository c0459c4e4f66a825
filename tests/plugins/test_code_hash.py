"""A plug-in's hash changes with anything of the user's that it runs, and with nothing else."""

import os
import subprocess
import sys

import pytest

from hf_cot.plugins.registry import TASKS, load_plugins

PLUGIN = '''
import re
from dataclasses import dataclass
from enum import Enum
from functools import cache, partial, singledispatch
from operator import itemgetter
from pathlib import Path
from string import Template
from types import SimpleNamespace

import numpy as np

import hf_cot
import near_helpers

HERE, WORDS, PATTERN, SEEN = Path(__file__).parent, {"x", "y", "z"}, re.compile("a+"), {}
WEIGHTS = np.array([1, 2])
FORMS = [Template("$a!"), re.compile("b+").fullmatch, "<{}>".format, SimpleNamespace(gap=8), itemgetter(31)]
TABLE = None

@dataclass(slots=True)
class Limit:
    most: int

class Mode(Enum):
    ON = "on"

    def sign(self):
        return +71

@singledispatch
def shown(value):
    return value

shown.register(int, lambda value: value + 41)
OTHERS = Limit(61), Mode.ON, shown

def scaled(value, factor):
    return value * factor

tripled = partial(scaled, factor=3)

class Rule:
    def holds(self, text, least=4):
        return len(text) > least

@cache
def cached(text):
    return text.lower()

class Mine(hf_cot.SymbolTask):
    """Mine."""
    name = "mine"

    @dataclass
    class Settings:
        size: int = 7

    def __init__(self, margin):
        self.margin = margin

    def same_answer(self, answer, gold):
        """Compares."""
        from far_helpers import trimmed
        global TABLE
        TABLE, self.last = TABLE or [FORMS, OTHERS], answer
        SEEN[answer] = HERE  # a note
        near = near_helpers.near(trimmed(answer), cached(gold)) and Rule().holds(defined_later(gold))
        return near and answer in WORDS and PATTERN.match(answer) and tripled(WEIGHTS).any()

def unrelated():
    return 10

hf_cot.register_task(task := Mine(margin=5))
task.slack = 51

def defined_later(text):
    return text.title()
'''
FILES = {
    "plugin.py": PLUGIN,
    "near_helpers.py": "def near(a, b):\n    return a == b\n\ndef unused():\n    return 20\n",
    "far_helpers.py": "def trimmed(text):\n    return text.strip()\n",
}


@pytest.fixture
def hash_after(tmp_path, monkeypatch, registry):
    def hashed(old="", new=""):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / name).write_text(text.replace(old, new))
            sys.modules.pop(name.removesuffix(".py"), None)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("HF_COT_PLUGINS", str(folder / "plugin.py"))
        TASKS.known.pop("mine", None)
        load_plugins()
        return TASKS.code("mine")

    return hashed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("answer in WORDS", "answer not in WORDS"),
        ('"z"', '"w"'),
        ("a+", "a*"),
        ("[1, 2]", "[1, 3]"),
        ("factor=3", "factor=4"),
        ("value * factor", "value + factor"),
        ("least=4", "least=5"),
        ("text.lower()", "text.upper()"),
        ("text.title()", "text.swapcase()"),
        ("margin=5", "margin=6"),
        *(("$a!", "$a?"), ("b+", "b*"), ("<{}>", "[{}]"), ("gap=8", "gap=9")),
        *((number, "0") for number in ("31", "41", "51", "61", "71")),
        ("a == b", "a != b"),
        ("text.strip()", "text.lstrip()"),
    ],
)
def test_an_edit_that_it_reaches_changes_it(hash_after, old, new):
    assert hash_after() != hash_after(old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [("# a note", "\n        # another"), ('"""Compares."""', ""), ("Mine.", "My own."), ("10", "11"), ("20", "21")],
)
def test_words_and_other_code_do_not(hash_after, old, new):
    assert hash_after() == hash_after(old, new)


def test_it_is_the_same_after_use_and_in_another_process(hash_after, tmp_path):
    before = hash_after()
    assert not TASKS.get("mine").same_answer("x", "x")
    assert TASKS.code("mine") == before
    script = "from hf_cot.plugins.registry import TASKS; print(TASKS.code('mine'), TASKS.code('math'))"
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path / "0"), os.environ.get("PYTHONPATH", "")])}
    found = subprocess.run([sys.executable, "-c", script], env=os.environ | paths, capture_output=True, text=True)
    assert found.stdout.split() == [before, "None"]
