"""A library that no longer fits never breaks the program, and never lets a replay run tools for real."""

import shutil

import pytest

from tests.support.model_server import Response

# Stand-ins for future versions of google-genai, whose hooks are the smallest.
FITS = """
    def invoke_function_from_dict_args(args, function):
        return function(**args)

    async def invoke_function_from_dict_args_async(args, function):
        return await function(**args)

    def invoke(function):
        return invoke_function_from_dict_args({"city": "Paris"}, function)
"""
VERSIONS = {
    "renamed": FITS.replace("invoke_function_from_dict_args", "call"),
    "half renamed": FITS.replace("invoke_function_from_dict_args_async", "call"),
    "new signature": FITS.replace("(args, function)", "(args, function, *, strict)").replace(
        '"Paris"}, function)', '"Paris"}, function, strict=True)'
    ),
}
AGENT = """
    import sys, types

    def weather(city):
        open("ran.log", "a").write("x")
        return f"sunny in {city}"

    for name in ("google", "google.genai"):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = ["."]
    from google.genai._extra_utils import invoke
    print(invoke(weather))
"""


@pytest.mark.parametrize("version", VERSIONS)
def test_the_program_runs_and_its_run_is_not_replayed(project, version):
    project.write("_extra_utils.py", VERSIONS[version])
    recorded = project.record(AGENT)
    assert recorded.stdout == "sunny in Paris\n"
    assert "cannot be hooked" in recorded.stderr
    assert "cannot be hooked" in project.cli("replay", "last", code=3).stderr
    assert (project.path / "ran.log").read_text() == "x"


@pytest.mark.parametrize("version", ["renamed", "new signature"])
def test_a_replay_after_an_upgrade_stops_before_the_tool_runs(project, version):
    project.write("_extra_utils.py", FITS)
    project.record(AGENT)
    assert project.cli("replay", "last").stdout == "sunny in Paris\n"
    project.write("_extra_utils.py", VERSIONS[version])
    assert "cannot be hooked" in project.cli("replay", "last", code=3).stderr
    assert (project.path / "ran.log").read_text() == "x"


def test_a_replay_stops_if_an_upgrade_leaves_the_hook_in_place_but_passes_it_by(project):
    def install(version, source):
        project.write("_extra_utils.py", source)
        (folder := project.path / f"google_genai-{version}.dist-info").mkdir(exist_ok=True)
        (folder / "METADATA").write_text(f"Name: google-genai\nVersion: {version}\n")

    agent = AGENT.replace(
        "print(", "__import__('backtrail').llm(lambda: 'Ask for the weather.')()\n    print("
    )
    install("98", FITS)
    project.record(agent)
    shutil.rmtree(project.path / "google_genai-98.dist-info")
    install("99", FITS)
    assert project.cli("replay", "last").stdout == "sunny in Paris\n"
    install(
        "99", FITS.replace('invoke_function_from_dict_args({"city": "Paris"}, function)', 'function("Paris")')
    )
    assert "under google-genai 99" in project.cli("replay", "last", code=3).stderr
    assert (project.path / "ran.log").read_text() == "x"


def test_a_runner_that_asks_more_of_a_tool_than_the_tested_one_still_works(project):
    runner = """
    class BaseSyncToolRunner:
        def _run_tool(self, tool, tool_use):
            return tool.unit + tool.call(tool_use.input, strict=True)

    class BaseAsyncToolRunner(BaseSyncToolRunner): ...
    """
    project.write("_beta_runner.py", runner)
    recorded = project.record("""
        import sys, types
        for name in ("anthropic", "anthropic.lib", "anthropic.lib.tools"):
            sys.modules[name] = types.ModuleType(name)
            sys.modules[name].__path__ = ["."]
        from anthropic.lib.tools._beta_runner import BaseSyncToolRunner
        tool = types.SimpleNamespace(name="weather", unit="°C ", call=lambda input, strict: "21")
        print(BaseSyncToolRunner()._run_tool(tool, types.SimpleNamespace(name="weather", input={}, id="1")))
    """)
    assert (recorded.stdout, project.load().steps[0].output) == ("°C 21\n", "21")


def test_every_later_run_of_a_service_is_marked(project):
    project.write("_extra_utils.py", VERSIONS["renamed"])
    start = "\n    import backtrail\n    backtrail.init()"
    calls = AGENT.replace(
        "print(invoke(weather))", "[backtrail.agent(lambda: invoke(weather))() for _ in range(2)]"
    )
    assert project.python(project.write("agent.py", start + calls)).stderr.count("cannot be hooked") == 1
    assert [project.load(ref).obstacles[0].kind for ref in ("last", "last~1")] == ["unfit", "unfit"]


def test_a_package_of_the_users_own_called_agents_is_left_alone(project):
    project.write("agents.py", "name = 'mine'")
    assert "hooked" not in project.record("import agents").stderr
    assert project.load().obstacles == []


@pytest.mark.parametrize(("path", "obstacles"), [("/v1/realtime", ["unfit"]), ("/dashboard", [])])
def test_a_websocket_to_a_model_is_reported(project, server, path, obstacles):
    server.answer = lambda request: Response({}, 403)
    project.record(f"""
        import os, websockets.sync.client
        url = os.environ["SERVER_URL"].replace("http", "ws") + "{path}"
        try:
            websockets.sync.client.connect(url, proxy=None)
        except websockets.InvalidStatus:
            pass
    """)
    assert [obstacle.kind for obstacle in project.load().obstacles] == obstacles
