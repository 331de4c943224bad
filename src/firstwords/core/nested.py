"""Parses JSON and YAML text, within limits that keep the values safe to walk, print and store."""

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

MAX_DEPTH = 100
MAX_YAML_CHARACTERS = 1_000_000
MAX_YAML_DIGITS = 100

# Half of a character that an escape writes as a pair, such as an emoji. No encoding holds it.
HALVES = re.compile("[\ud800-\udfff]")
# The same, less those that stand for the bytes of a file's name that is not UTF-8.
HALVES_BUT_BYTES = re.compile("[\ud800-\udc7f\udd00-\udfff]")
_ESCAPED_HALF = re.compile(r"\\u[dD][89a-fA-F]")
_TOO_DEEP = f"values are nested over {MAX_DEPTH} deep"
_TOO_LONG = f"with its aliases written out, this has over {MAX_YAML_CHARACTERS:,} characters"


class RefusedYaml(ValueError):
    """YAML that is well formed, but ambiguous or beyond a limit. `line` is where, from 1."""

    def __init__(self, problem: str, line: int) -> None:
        super().__init__(problem)
        self.line = line


def parse_json(text: str, refused: re.Pattern[str] | None = HALVES) -> Any:
    """Parse JSON, or raise `ValueError`. No string may hold a character that is `refused`."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    except ValueError as error:
        if "int_max_str_digits" in str(error):
            raise ValueError("a number has thousands of digits") from None
        raise
    if refused and not _ESCAPED_HALF.search(text):
        refused = None
    if refused or text.count("[") + text.count("{") > MAX_DEPTH:
        _check([value], refused, 0)
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key with two values, of which `json` would silently keep the last."""
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if value != values[key]:
                raise ValueError(f"{key!r} is there twice")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _check(values: Iterable[Any], refused: re.Pattern[str] | None, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    for value in values:
        if isinstance(value, list):
            _check(value, refused, depth + 1)
        elif isinstance(value, dict):
            _check([*value, *value.values()], refused, depth + 1)
        elif refused and isinstance(value, str) and (half := refused.search(value)):
            raise ValueError(f"{value[: half.end()][-40:]!r} ends in half a character or emoji")


def parse_yaml(text: str) -> Any:
    """Parse YAML, or raise `RefusedYaml` or PyYAML's own error.

    Dates, ratios such as 3:1 and numbers with a leading zero stay text. YAML would read the last
    two in base 60 and base 8.
    """
    if len(text) > MAX_YAML_CHARACTERS:
        raise RefusedYaml(_TOO_LONG, text.count("\n", 0, MAX_YAML_CHARACTERS) + 1)
    loader = _yaml_loader()(text)
    try:
        return loader.get_single_data()
    except RefusedYaml:
        raise
    except (ValueError, OverflowError) as error:  # PyYAML's, from an escape beyond Unicode.
        raise RefusedYaml(str(error), loader.line + 1) from None


@cache
def _yaml_loader() -> Any:
    """Define the loader on first use, so that the command line starts without PyYAML."""
    import yaml

    class Loader(yaml.SafeLoader):
        def __init__(self, text: str) -> None:
            super().__init__(text)
            self.open_nodes = 0
            # The depth and the characters of each finished node, with its aliases written out.
            self.sizes: dict[Any, tuple[int, int]] = {}

        def compose_node(self, parent: Any, index: Any) -> Any:
            event = self.peek_event()
            line = event.start_mark.line + 1
            if self.open_nodes == MAX_DEPTH:
                raise RefusedYaml(_TOO_DEEP, line)
            self.open_nodes += 1
            node = super().compose_node(parent, index)
            self.open_nodes -= 1
            if not isinstance(event, yaml.AliasEvent):
                self.sizes[node] = self.measure(node, line)
            elif node not in self.sizes:
                raise RefusedYaml(f"*{event.anchor} is used inside itself", line)
            return node

        def measure(self, node: Any, line: int) -> tuple[int, int]:
            if isinstance(node, yaml.ScalarNode):
                if HALVES_BUT_BYTES.search(node.value) or "\0" in node.value:
                    raise RefusedYaml("this holds half a character, or a null character", line)
                return 1, len(node.value) + 1
            children = node.value
            if isinstance(node, yaml.MappingNode):
                _refuse_repeats(key for key, _ in node.value if isinstance(key, yaml.ScalarNode))
                children = [child for pair in node.value for child in pair]
            depth = 1 + max((self.sizes[child][0] for child in children), default=0)
            characters = 1 + sum(self.sizes[child][1] for child in children)
            if depth > MAX_DEPTH or characters > MAX_YAML_CHARACTERS:
                raise RefusedYaml(_TOO_DEEP if depth > MAX_DEPTH else _TOO_LONG, line)
            return depth, characters

        def construct_plain(self, node: Any) -> Any:
            """Construct a number or a truth value, unless it is one of the forms that stay text."""
            text, line = self.construct_scalar(node), node.start_mark.line + 1
            if len(text) > MAX_YAML_DIGITS:
                raise RefusedYaml(f"a number has over {MAX_YAML_DIGITS} digits", line)
            if ":" in text or re.fullmatch(r"[-+]?0[\d_]+", text):
                return text
            try:
                return yaml.SafeLoader.yaml_constructors[node.tag](self, node)
            except (ValueError, LookupError):
                return text

    constructors: dict[str, Any] = {
        **dict.fromkeys(("int", "float", "bool"), Loader.construct_plain),
        **dict.fromkeys(("binary", "set", "omap", "pairs"), Loader.construct_undefined),
        "timestamp": Loader.construct_yaml_str,
    }
    for tag, constructor in constructors.items():
        Loader.add_constructor(f"tag:yaml.org,2002:{tag}", constructor)
    return Loader


def _refuse_repeats(keys: Iterable[Any]) -> None:
    """Refuse a repeated key, of which PyYAML would silently keep the last value."""
    seen = set()
    for key in keys:
        if key.value in seen and key.value != "<<":
            raise RefusedYaml(f"{key.value} is there twice", key.start_mark.line + 1)
        seen.add(key.value)
