"""Work sent to a thread pool lands under the span that sent it."""

from types import ModuleType
from typing import Any

from backtrail.capture.patching import Function, patch
from backtrail.capture.threads import carrying_scope
from backtrail.record.context import using


def install(module: ModuleType) -> None:
    @patch(module.ThreadPoolExecutor, "submit")
    def _(submit: Function) -> Function:
        def submit_in_scope(pool: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
            work = carrying_scope(function)
            # A worker that starts now outlives this scope, and must not inherit it.
            with using(None):
                return submit(pool, work, *args, **kwargs)

        return submit_in_scope
