"""Each call that a model asks for is paired with the step that carried it out, and with no other."""

import json

from tests.support.model_server import Say

LOOP = """
    import json, os, httpx2, backtrail

    def converse(run_tools):
        messages = [{"role": "user", "content": "go"}]
        while True:
            request = {"model": "m", "messages": messages}
            reply = httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=request).json()
            messages.append(reply["choices"][0]["message"])
            if not (calls := messages[-1].get("tool_calls")):
                return
            results = run_tools([json.loads(call["function"]["arguments"]) for call in calls])
            for call, result in zip(calls, results):
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
"""


def asking(server, name, calls):
    server.script(Say(calls=[(name, arguments) for arguments in calls]), Say("done"))


def results_by_step(run):
    return {
        line.step: json.loads(line.message.text) for line in run.transcript if line.message.role == "tool"
    }


def test_calls_with_the_same_values_in_other_places_are_not_swapped(project, server):
    asking(server, "route", [{"start": "A", "end": "B"}, {"start": "B", "end": "A"}])
    program = """
    route = backtrail.tool(lambda start, end, units: start + end, name="route")
    converse(lambda calls: [route(**call, units="km") for call in calls[::-1]][::-1])
    """
    project.record(LOOP + program)
    run = project.load()
    assert results_by_step(run) == {step.number: step.output for step in run.tool_steps}


def test_a_thousand_parallel_calls_are_each_counted_once(project, server):
    asking(server, "square", [{"number": number} for number in range(1000)])
    program = """
    square = backtrail.tool(lambda number: number**2, name="square")
    converse(lambda calls: [square(**call) for call in calls[::-1]][::-1])
    """
    project.record(LOOP + program)
    run = project.load()
    assert len(run.tool_steps) == 1000
    assert results_by_step(run) == {step.number: step.output for step in run.tool_steps}


def test_an_unwatched_tool_does_not_hide_behind_a_watched_one_that_it_calls(project, server):
    asking(server, "refund", [{"order": 7}])
    program = """
    @backtrail.tool
    def find_order(order):
        return {"paid": 30}

    def refund(order):
        return f"refunded {find_order(order)['paid']}"

    converse(lambda calls: [refund(**call) for call in calls])
    """
    project.record(LOOP + program)
    [obstacle] = project.load().obstacles
    assert (obstacle.kind, "refund" in obstacle.message) == ("inferred", True)


def test_a_tool_that_the_model_knows_by_another_name_is_paired(project, server):
    asking(server, "weather", [{"city": "台北"}])
    program = """
    @backtrail.tool
    def forecast(city):
        return {"sky": "晴", "rain": None}

    converse(lambda calls: [{"result": forecast(**call)} for call in calls])
    """
    project.record(LOOP + program)
    run = project.load()
    assert ([step.requested_by for step in run.tool_steps], run.obstacles) == ([1], [])


def test_a_method_is_paired_by_its_arguments(project, server):
    asking(server, "weather", [{"city": "台北"}])
    program = """
    class Weather:
        @backtrail.tool
        def forward(self, city):
            return "晴"

    converse(lambda calls: [Weather().forward(**call) for call in calls])
    """
    project.record(LOOP + program)
    assert [step.requested_by for step in project.load().tool_steps] == [1]
