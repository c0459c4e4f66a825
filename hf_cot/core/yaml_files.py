"""Settings files."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from hf_cot.core.errors import HfCotError, require

MAX_BYTES = 1_000_000


class _Loader(yaml.SafeLoader):
    """Leaves every value but null as the text that was typed, to be read as the same flag would be.

    YAML's own guesses are wrong here: it reads `no` as False, `1e-4` as text and `010` as 8.
    """

    yaml_implicit_resolvers: ClassVar[dict[str, list[Any]]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no settings file {path}. Check the path.")
    require(path.stat().st_size <= MAX_BYTES, f"{path} is past the limit of {MAX_BYTES:,} bytes for a settings file.")
    try:
        settings = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise HfCotError(f"{path}{line} is not valid YAML: {error.problem}. Fix it.") from None
    except yaml.YAMLError:
        raise HfCotError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise HfCotError(f"{path} is nested too deeply to be a settings file. Check the file.") from None
    require(isinstance(settings, dict | None), f"{path} must hold `key: value` lines, with a space after each colon.")
    return settings or {}
