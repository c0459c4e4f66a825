"""Settings files."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from hf_cot.core.encodings import decoded_lines
from hf_cot.core.errors import HfCotError, first_line, require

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
        keys = [str(key.value).replace("-", "_") for key, _ in node.value]  # a flag may be spelt with either
        for index, (key, _) in enumerate(node.value):
            if keys[index] in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> dict[str, Any]:
    require(path.is_file(), f"There is no settings file {path}. Check the path.")
    require(path.stat().st_size <= MAX_BYTES, f"{path} is past the limit of {MAX_BYTES:,} bytes for a settings file.")
    try:
        with path.open("rb") as file:
            settings = yaml.load("".join(decoded_lines(file, path)), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise HfCotError(f"{path}{line} is not valid YAML: {error.problem}. Fix it.") from None
    except yaml.YAMLError as error:
        raise HfCotError(f"{path} is not valid YAML: {first_line(error)}. Fix it.") from None
    except RecursionError:
        raise HfCotError(f"{path} is nested too deeply to be a settings file. Check the file.") from None
    require(isinstance(settings, dict | None), f"{path} must hold `key: value` lines, with a space after each colon.")
    return settings or {}
