"""A Python function as a tool that a model can call: its name, its schema and its arguments."""

import inspect
import re
import typing
from collections.abc import Iterable
from typing import Annotated, Any

import docstring_parser
import msgspec

from backtrail.api.steps import tool
from backtrail.errors import BacktrailError
from backtrail.record.drivers import Function, Kwargs

_MAX_NAME_LENGTH = 64
_BY_KEYWORD = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class InvalidArguments(ValueError):
    """The model's arguments do not fit the tool's schema."""


class Tool:
    def __init__(self, function: Function) -> None:
        self.function = function if hasattr(function, "__backtrail_step__") else tool(function)
        self.name: str = self.function.__backtrail_step__.name  # type: ignore[attr-defined]
        docstring = docstring_parser.parse(inspect.getdoc(function) or "")
        self.description = (docstring.description or "").strip()
        try:
            self._arguments = _arguments_type(function, {p.arg_name: p.description for p in docstring.params})
            self.parameters = _schema(self._arguments)
        except (NameError, TypeError) as error:
            raise BacktrailError(
                f"Cannot describe the tool {self.name} to a model: {error}. Its parameters must be JSON "
                "types, enums, dataclasses, TypedDicts or Pydantic models, and be passed by keyword."
            ) from None

    def read_arguments(self, given: Any) -> Kwargs:
        """The model's JSON text, or a dict, as the types that the function declares."""
        try:
            data = msgspec.json.decode(given or "{}") if isinstance(given, str | None) else given
            arguments = msgspec.convert(data, self._arguments, strict=False, dec_hook=_from_pydantic)
        except msgspec.DecodeError as error:
            raise InvalidArguments(f"invalid arguments for {self.name}: {error}") from None
        named = msgspec.structs.asdict(arguments)
        return {name: value for name, value in named.items() if value is not msgspec.UNSET}


def by_provider_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    """Providers allow only ASCII letters, digits, `_` and `-` in a name, and 64 of those."""
    named: dict[str, Tool] = {}
    for number, one in enumerate(tools, 1):
        spellings = (one.name, getattr(one.function, "__name__", ""), "tool")
        spelling = next(text for text in spellings if re.search(r"[A-Za-z]", text))
        name = re.sub(r"[^\w-]", "_", spelling, flags=re.ASCII)[:_MAX_NAME_LENGTH]
        while name in named:
            name = f"{name}_{number}"[-_MAX_NAME_LENGTH:]
        named[name] = one
    return named


def _arguments_type(function: Function, descriptions: dict[str, str | None]) -> type[msgspec.Struct]:
    fields: list[Any] = []
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind is parameter.POSITIONAL_ONLY and required:
            raise TypeError(f"{name} is positional-only")
        if parameter.kind not in _BY_KEYWORD:
            continue
        hint = Any if parameter.annotation is parameter.empty else parameter.annotation
        notes = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
        if description := next((note for note in notes if isinstance(note, str)), descriptions.get(name)):
            hint = Annotated[hint, msgspec.Meta(description=description)]
        # Left unset, an argument is not passed, and takes the function's own default.
        fields.append((name, hint) if required else (name, hint, msgspec.UNSET))
    return msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)


def _schema(arguments: type[msgspec.Struct]) -> dict[str, Any]:
    nested: dict[str, Any] = {}

    def describe_pydantic(model: Any) -> dict[str, Any]:
        if not hasattr(model, "model_json_schema"):
            raise TypeError(f"{model.__name__} has no JSON schema")
        schema: dict[str, Any] = model.model_json_schema()
        nested.update(schema.pop("$defs", {}))
        return schema

    definitions = msgspec.json.schema(arguments, schema_hook=describe_pydantic)["$defs"]
    schema: dict[str, Any] = definitions.pop("Arguments")
    del schema["title"]
    return schema | {"$defs": definitions | nested} if definitions or nested else schema


def _from_pydantic(model: Any, value: Any) -> Any:
    return model.model_validate(value)
