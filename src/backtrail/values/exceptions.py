"""Rebuilds exceptions. Their constructors often take other arguments than the `args` that they leave."""

from typing import Any


def build_exception(cls: type[BaseException], args: list[Any]) -> BaseException:
    base: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    error: BaseException = base.__new__(cls, *args)
    try:
        base.__init__(error, *args)
    except TypeError:
        error.args = tuple(args)
    return error


def stand_in_class(name: str, bases: list[type[BaseException]], text: str) -> type[BaseException]:
    """For a class that only the skipped tool imports. The program can know it by its name and bases alone."""
    module, _, qualname = name.partition(":")
    namespace = {"__module__": module, "__qualname__": qualname, "__str__": lambda _: text}
    nearest = [
        base for base in bases if not any(other is not base and issubclass(other, base) for other in bases)
    ]
    return type(qualname.rpartition(".")[2], tuple(nearest) or (Exception,), namespace)


def is_validation_error(cls: type) -> bool:
    """Pydantic's is compiled, and keeps nothing in `args`."""
    return cls.__name__ == "ValidationError" and hasattr(cls, "from_exception_data")
