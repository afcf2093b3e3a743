"""YAML as people mean it: a bare word is a number or a truth value only if JSON would spell it so.

YAML 1.1 itself reads `007` as 7, `no` as false, `12:30` as 750 and `2027-01-04` as a date.
"""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import yaml

_Lines = dict[str | None, list[int]]
"""The line of each item of the document's own list (under `None`), or of the list under a key."""


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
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


def documents(text: str, max_values: int) -> Iterator[tuple[int, Any, _Lines]]:
    """Each document's line and value, and the lines of its lists' items."""
    loader = _Loader(text)
    while loader.check_node():
        node = loader.get_node()
        assert node is not None
        if _size(node, {}) > max_values:
            raise yaml.YAMLError(f"its aliases spell more than {max_values:,} values")
        value = loader.construct_document(node)
        lists = [(key.value, item) for key, item in node.value] if isinstance(value, dict) else [(None, node)]
        yield (
            node.start_mark.line + 1,
            value,
            {
                name: [item.start_mark.line + 1 for item in items.value]
                for name, items in lists
                if isinstance(items, yaml.SequenceNode)
            },
        )


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    if isinstance(node, yaml.ScalarNode):
        return 1
    if id(node) not in known:
        is_mapping = isinstance(node, yaml.MappingNode)
        children = [child for pair in node.value for child in pair] if is_mapping else node.value
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]
