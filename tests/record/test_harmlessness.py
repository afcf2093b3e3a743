"""Programs that do unusual things behave the same when recorded, and their runs can be read."""

import os
import subprocess
import sys
import time

import pytest

from backtrail import values

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def test_a_frozen_exception_passes_through_unchanged(project):
    source = """
        import asyncio, dataclasses, backtrail
        from concurrent.futures import ThreadPoolExecutor

        @dataclasses.dataclass(frozen=True)
        class Refused(Exception):
            why: str

        def refuse():
            raise Refused("no")

        @backtrail.tool
        async def coroutine():
            refuse()

        @backtrail.tool
        def generator():
            yield refuse()

        def in_span():
            with backtrail.span("phase"):
                refuse()

        async def main():
            try:
                await coroutine()
            except Exception as error:
                print(type(error).__name__)

        asyncio.run(main())
        for work in (refuse, in_span, lambda: list(generator())):
            print(type(ThreadPoolExecutor().submit(work).exception()).__name__)
    """
    assert project.record(source).stdout.split() == ["Refused"] * 4


def test_an_exception_whose_attributes_raise_is_recorded_and_passes_through_policies(project):
    source = """
        import backtrail

        class ApiError(Exception):
            def __getattr__(self, name):
                return {}[name]

        @backtrail.tool(retry=backtrail.Retry(2, on=ApiError, backoff_s=0), breaker=backtrail.Breaker())
        def call():
            raise ApiError("down")

        try:
            call()
        except ApiError:
            print("caught")
    """
    assert project.record(source).stdout == "caught\n"
    [step] = project.load().steps
    assert [attempt.error.message for attempt in step.attempts] == ["down", "down"]


@posix_only
def test_a_deleted_working_folder_stops_nothing(project):
    project.write(
        "agent.py",
        """
        import os, tempfile, backtrail
        backtrail.init()

        @backtrail.tool(fallback=lambda: "estimate")
        def lookup():
            raise KeyError

        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        print(lookup(), backtrail.agent(lookup)())
        """,
    )
    assert project.python("agent.py").stdout == "estimate estimate\n"
    assert project.load().steps[0].name == "lookup"


def test_a_mocked_clock_is_neither_read_nor_used_up(project):
    project.record("""
        import time, backtrail
        from unittest import mock

        with mock.patch("time.time", side_effect=[1.0, 2.0]):
            assert backtrail.tool(lambda: time.time())() == 1.0
            assert time.time() == 2.0
    """)
    assert time.time() - project.load().started_at < 600


def test_a_finished_thread_is_freed_without_the_collector(project):
    project.record("""
        import gc, threading, weakref, backtrail
        gc.disable()
        with backtrail.span("phase"):
            thread = threading.Thread(target=backtrail.tool(lambda: 1))
            thread.start()
        thread.join()
        left = weakref.ref(thread)
        del thread
        assert left() is None
    """)
    run = project.load()
    assert run.steps[0].parent_id == run.spans[0].id


def test_a_budget_reaches_into_a_multiprocessing_thread_pool(project):
    source = """
        import backtrail
        from multiprocessing.pool import ThreadPool

        @backtrail.agent(budget=backtrail.Budget(steps=1, stop=False))
        def work():
            with ThreadPool(1) as pool:
                pool.map(backtrail.tool(abs), [1, 2])
        work()
    """
    project.record(source)
    assert [note.type for note in project.load().notes] == ["budget.exceeded"]


def test_a_generator_keeps_each_item_as_it_was_yielded(project):
    project.record("""
        import backtrail

        @backtrail.tool
        def progress():
            state = {"done": 0}
            for state["done"] in (1, 2):
                yield state
        print([item["done"] for item in progress()])
    """)
    assert project.load().steps[0].output == [{"done": 1}, {"done": 2}]
    project.cli("replay", "last")


def test_coroutines_behind_objects_and_plain_decorators_are_recorded_to_their_end(project):
    project.write(
        "agent.py",
        """
        import asyncio, functools, backtrail
        backtrail.init()

        class Search:
            async def __call__(self, query):
                return query.upper()

        search = backtrail.tool(Search(), name="search", timeout=30)

        def logged(function):
            @functools.wraps(function)
            def wrapper(*args):
                return function(*args)
            return wrapper

        @backtrail.span("phase")
        async def phase():
            async with backtrail.span("inner"):
                return await search("a")

        @backtrail.agent
        @logged
        async def main():
            return await phase()

        asyncio.run(main())
        """,
    )
    project.python("agent.py")
    run = project.load()
    assert (run.answer, run.steps[0].output) == ("A", "A")
    assert [span.name for span in run.spans] == ["main", "phase", "inner"]
    assert [part.parent_id for part in (*run.spans[1:], *run.steps)] == [span.id for span in run.spans]


def test_odd_labels_and_numbers_leave_the_run_readable(project):
    project.record("""
        import backtrail
        backtrail.label(tags=5, metadata=[1])
        backtrail.score("", float("nan"))
        backtrail.event("", loss=float("inf"), big=2**70)
        with backtrail.span(5, status="failed"):
            backtrail.tool(lambda: {"cost_usd": 10**400})()
    """)
    run = project.load()
    assert (run.tags, run.status, run.obstacles) == (["5"], "ok", [])
    for view in ([], ["--events"], ["--json"], ["--step", "1"]):
        project.cli("show", *view)


@posix_only
def test_the_command_inherits_open_descriptors_as_from_a_shell(project):
    reading, writing = os.pipe()
    os.write(writing, b"given")
    program = [sys.executable, "-c", f"import os; print(os.read({reading}, 5))"]
    command = [sys.executable, "-m", "backtrail", "run", "--", *program]
    result = subprocess.run(command, env=project.env, pass_fds=[reading], capture_output=True, text=True)
    os.close(reading)
    os.close(writing)
    assert result.stdout == "b'given'\n"


@pytest.mark.skipif(sys.platform != "linux", reason="needs real-time signals")
def test_a_signal_with_no_name_ends_the_run(project):
    project.record("import os; os.kill(os.getpid(), 40)", code=168)
    assert project.load().reason == "killed by signal 40"


@posix_only
def test_a_signal_handler_may_call_a_tool_while_the_run_is_starting(project):
    project.write(
        "agent.py",
        """
        import signal, backtrail
        backtrail.init()
        beat = backtrail.tool(lambda: 1, breaker=backtrail.Breaker())

        class Tag:
            def __repr__(self):
                signal.raise_signal(signal.SIGUSR1)
                return "tag"

        signal.signal(signal.SIGUSR1, lambda *_: beat())
        backtrail.init(metadata={"tag": Tag()})
        beat()
        """,
    )
    project.python("agent.py")
    assert len(project.json("ls")) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no timer signals")
@pytest.mark.parametrize("error", ["TimeoutError", "RuntimeError"])
def test_what_a_signal_handler_raises_reaches_the_program(project, error):
    result = project.record(
        f"""
        import dataclasses, signal, time, backtrail

        @dataclasses.dataclass
        class Row:
            cells: tuple

        def on_alarm(*_):
            raise {error}

        signal.signal(signal.SIGALRM, on_alarm)
        echo, caught = backtrail.tool(lambda value: value), 0
        # The first call from a line reads its source, and `linecache` takes any OSError for its own.
        call = lambda: echo(Row((1, 2)))
        call()
        for turn in range(200):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0001 + turn * 1e-6)
                for _ in range(2000):
                    call()
                time.sleep(0.01)
            except {error}:
                caught += 1
        print(caught)
        """,
        env={"BACKTRAIL_RAISE_INTERNAL_ERRORS": None},
    )
    assert result.stdout == "200\n"


def test_code_that_looks_at_its_caller_and_fails_is_no_signal_handler():
    class Nosy:
        def __repr__(self):
            caller = sys._getframe(1)
            raise KeyError(caller.f_lineno)

    assert b"opaque" in values.dump(Nosy())


def test_a_fault_spoils_what_a_returned_coroutine_gives(project):
    project.write(
        "agent.py",
        """
        import asyncio, backtrail
        print(asyncio.run(backtrail.tool(lambda: asyncio.sleep(0, "abcd"), name="search")()))
        """,
    )
    assert project.cli("run", "--fault", "search:cut=1", "--", sys.executable, "agent.py").stdout == "ab\n"
    assert project.cli("replay", "last").stdout == "ab\n"


def test_a_tool_above_a_plain_decorator_on_a_coroutine_function_replays(project):
    result = project.record("""
        import asyncio, backtrail

        def logged(function):
            return lambda *args: function(*args)

        @backtrail.tool(name="search")
        @logged
        async def search(query):
            open("ran", "a").write("x")
            return query.upper()

        print(asyncio.run(search("a")))
    """)
    assert project.load().steps[0].output == "A"
    assert project.cli("replay", "last").stdout == result.stdout == "A\n"
    assert (project.path / "ran").read_text() == "x"
