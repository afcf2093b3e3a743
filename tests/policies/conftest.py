import pytest

from backtrail.record.content import Content
from backtrail.record.context import using
from backtrail.record.runs import end_run, start_run
from backtrail.settings import Settings


class Recording:
    """Records a `with` block in this process. Afterwards, `run` is what was recorded."""

    def __init__(self, project, *directors):
        self._project = project
        settings = Settings(home=str(project.home))
        self._recorder = start_run(settings, Content(settings), {"name": "test"})
        self._recorder.directors += directors
        self._scope = using(self._recorder.scope)

    def __enter__(self):
        self._scope.__enter__()
        return self

    def __exit__(self, *error):
        self._scope.__exit__(None, None, None)
        end_run(self._recorder, error[1])
        with self._project.workspace() as workspace:
            self.run = workspace.get(self._recorder.address.run_id)

    def notes(self, prefix=""):
        return [note for note in self.run.notes if note.type.startswith(prefix)]


@pytest.fixture
def recording(project):
    return lambda *directors: Recording(project, *directors)


@pytest.fixture(params=["sync", "async"])
def step(request):
    """Decorates a plain function as a tool of either kind, and gives it back as a plain function."""
    import asyncio
    import functools

    import backtrail

    def decorate(function, **options):
        if request.param == "sync":
            return backtrail.tool(function, **options)

        @backtrail.tool(**options)
        @functools.wraps(function)
        async def coroutine(*args, **kwargs):
            return function(*args, **kwargs)

        return lambda *args, **kwargs: asyncio.run(coroutine(*args, **kwargs))

    return decorate
