"""Steps land under the span that caused them, across threads, tasks and processes."""

import multiprocessing
import os
import sys

import pytest

from backtrail.store.base import RunQuery


def all_runs(project):
    with project.workspace() as workspace:
        return [workspace.get(summary.id) for summary in workspace.summaries(RunQuery(limit=None))]


def test_concurrent_runs_that_share_a_pool_give_separate_trees(project):
    source = """
        import asyncio, contextvars, threading
        from concurrent.futures import ThreadPoolExecutor
        import backtrail
        backtrail.init()
        pool = ThreadPoolExecutor(4)
        theirs = contextvars.ContextVar("theirs", default="unset")

        @backtrail.tool
        def work(n):
            return theirs.get()

        @backtrail.agent
        async def agent(n):
            theirs.set("set")
            with backtrail.span("fan out"):
                await asyncio.wrap_future(pool.submit(work, n))
                thread = threading.Thread(target=work, args=(n,))
                thread.start()
                await asyncio.to_thread(thread.join)

        async def main():
            await asyncio.gather(*map(agent, range(100)))

        asyncio.run(main())
    """
    project.python(project.write("agent.py", source))

    runs = all_runs(project)
    assert sorted(run.input["n"] for run in runs) == list(range(100))
    for run in runs:
        # Only Backtrail's context follows the work: the program's own stays unset.
        assert [(s.input, s.parent_id, s.output) for s in run.steps] == [
            (run.input, run.spans[1].id, "unset")
        ] * 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_are_each_stored_once(project):
    project.record("""
        import os, backtrail
        work = backtrail.tool(name="work")(lambda who: who)
        work("parent")
        for n in range(4):
            if os.fork() == 0:
                work(n)
                os._exit(0)
        for _ in range(4):
            os.wait()
    """)
    steps = project.load().steps
    assert sorted(str(step.output) for step in steps) == ["0", "1", "2", "3", "parent"]
    assert len({step.id for step in steps}) == 5


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
@pytest.mark.parametrize(
    "launcher", [[], ["-m", "backtrail", "run", "--", sys.executable]], ids=["init", "run"]
)
def test_multiprocessing_children_join_the_span_that_sent_them(project, method, launcher):
    source = f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor
        import backtrail

        @backtrail.tool
        def work(how):
            return how

        @backtrail.agent
        def agent(context, pool, executor):
            child = context.Process(target=work, args=("process",))
            child.start()
            child.join()
            return pool.map(work, ["pool"]) + [executor.submit(work, "executor").result()]

        if __name__ == "__main__":
            backtrail.init()
            context = multiprocessing.get_context("{method}")
            with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
                agent(context, pool, executor)
    """
    project.python(*launcher, project.write("agent.py", source))

    (run,) = all_runs(project)
    assert (run.status, run.answer) == ("ok", ["pool", "executor"])
    assert [(step.output, step.parent_id) for step in run.steps] == [
        (how, run.spans[0].id) for how in ("process", "pool", "executor")
    ]


def test_a_command_includes_its_child_python_processes(project):
    project.write("child.py", "import backtrail; backtrail.tool(name='child')(lambda: 1)()")
    project.record("import subprocess, sys; subprocess.run([sys.executable, 'child.py'], check=True)")
    assert [step.name for step in project.load().steps] == ["child"]
