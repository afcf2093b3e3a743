"""LiteLLM sends most calls through httpx. Those that it sends from Rust are unseen by any hook or guard."""

from types import ModuleType
from typing import Any

from backtrail.capture import unfit
from backtrail.capture.hooks import Original, hook
from backtrail.record.context import Scope


def install(runtime: ModuleType) -> None:
    hook(runtime, "_attempt_native")(_native_call)
    hook(runtime, "_aattempt_native")(_native_call)


def _native_call(scope: Scope, original: Original, context: Any, *_: Any) -> None:
    if scope.within is None:
        reason = (
            f"LiteLLM sent a {context.route.value} call from Rust, where it cannot be recorded or held back. "
            "Use litellm.completion, or put @backtrail.llm on the function that makes the call."
        )
        unfit.mark_run(scope.recorder, reason)
