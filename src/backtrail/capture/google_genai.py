"""The functions that Gemini's automatic function calling runs, as steps."""

import functools
from types import ModuleType
from typing import Any

from backtrail.capture.hooks import Original, Proceed, hook
from backtrail.capture.tools import ToolStep, left_to_decorator
from backtrail.record.context import Scope


def install(module: ModuleType) -> None:
    hook(module, "invoke_function_from_dict_args")(functools.partial(_function, False))
    hook(module, "invoke_function_from_dict_args_async")(functools.partial(_function, True))


def _function(
    is_async: bool, scope: Scope, original: Original, arguments: Any, function: Any
) -> Proceed | None:
    if left_to_decorator(scope, function.__name__, function):
        return None
    step = ToolStep(scope, function.__name__, arguments, function=function)
    run = step.run_async if is_async else step.run

    # The step is the function itself: the SDK around it rewords every exception.
    @functools.wraps(function)
    def stepped(**converted: Any) -> Any:
        return run(lambda changes: function(**converted | changes))

    def invoke() -> Any:
        with step.failing_if_refused():
            return original.func(arguments, stepped)

    async def invoke_async() -> Any:
        with step.failing_if_refused():
            return await original.func(arguments, stepped)

    return invoke_async if is_async else invoke
