"""What an installed Backtrail offers."""

import ast
import subprocess
import sys
import zipfile
from pathlib import Path

import backtrail

ROOT = Path(__file__).parent.parent


def test_every_public_name_loads_and_is_declared_for_type_checkers():
    tree = ast.parse(Path(backtrail.__file__).read_text())
    declared = {
        alias.name for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for alias in node.names
    }
    assert {name for name in backtrail.__all__ if getattr(backtrail, name)} == declared


def test_recording_loads_nothing_that_only_reading_needs(project):
    source = """
        import sys, backtrail
        backtrail.init()
        backtrail.agent(backtrail.tool(lambda: 1))()
        print(*sys.modules)
    """
    loaded = set(project.python(project.write("agent.py", source)).stdout.split())
    assert not loaded & {
        "asyncio",
        "click",
        "genai_prices",
        "rich",
        "sqlite3",
        "backtrail.analysis",
        "backtrail.store",
    }


def test_decorators_keep_signatures_for_type_checkers(project):
    source = """
        import backtrail

        @backtrail.tool(retry=backtrail.Retry(attempts=3))
        async def route(origin: str) -> int:
            return 1

        @backtrail.agent
        def plan(goal: str) -> str:
            return goal

        route(1).close()
        plan("go") + 1
    """
    output = project.python(
        "-m", "mypy", "--follow-imports=silent", project.write("agent.py", source), code=1
    ).stdout
    assert [line.split(":")[1] for line in output.splitlines() if ": error:" in line] == ["12", "13"]


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {path.relative_to(ROOT / "src").as_posix() for path in files} <= set(wheel.namelist())
