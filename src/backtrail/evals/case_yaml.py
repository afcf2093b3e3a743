"""YAML as people mean it: a bare word is a number or a truth value only if JSON would spell it so.

YAML 1.1 itself reads `007` as 7, `no` as false, `12:30` as 750 and `2027-01-04` as a date.
"""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml

MAX_VALUES = 5_000_000
"""Aliases let a small file spell an enormous value."""

_Lines = dict[str | None, list[int]]
"""The line of each item of the document's own list (under `None`), or of the list under a key."""


class InvalidYaml(Exception):
    def __init__(self, line: int, problem: object) -> None:
        super().__init__(problem)
        self.line = line


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                # Most likely a template, as in `input: {{question}}`.
                raise InvalidYaml(
                    _line_of(key), 'a key is not text. Put "quotes" round text that starts with {'
                )
            if key.value in seen:
                raise InvalidYaml(_line_of(key), f"{key.value} is given twice")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false|True|False",
    "int": r"0|-?[1-9][0-9]{0,99}",
    # With a trailing zero, as in the version 3.10, the number would lose what was typed.
    "float": r"-?(0|[1-9][0-9]*)\.([0-9]*[1-9]|0)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)


def documents(text: str) -> Iterator[tuple[int, Any, _Lines]]:
    """Each document's line and value, and the lines of its lists' items."""
    line = 1
    try:
        loader = _Loader(text)
        while loader.check_node() and (node := loader.get_node()):
            line = _line_of(node)
            if _size(node, {}) > MAX_VALUES:
                raise InvalidYaml(line, f"its aliases spell more than {MAX_VALUES:,} values")
            yield line, loader.construct_document(node), _item_lines(node)
    except yaml.MarkedYAMLError as error:
        raise InvalidYaml(
            error.problem_mark.line + 1 if error.problem_mark else line, error.problem
        ) from None
    except yaml.reader.ReaderError as error:
        raise InvalidYaml(text.count("\n", 0, error.position) + 1, error.reason) from None
    except RecursionError:
        raise InvalidYaml(line, "the value is nested too deeply") from None
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InvalidYaml(line, f"a value does not fit its tag ({error})") from None


def _item_lines(node: yaml.Node) -> _Lines:
    is_mapping = isinstance(node, yaml.MappingNode)
    values = {key.value: value for key, value in node.value} if is_mapping else {None: node}
    lists = {name: value for name, value in values.items() if isinstance(value, yaml.SequenceNode)}
    return {name: list(map(_line_of, items.value)) for name, items in lists.items()}


def _line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]
