PROGRAM = """
    import time, backtrail

    def estimate(place):
        print("the fallback ran")
        return "about an hour"

    @backtrail.tool(retry=backtrail.Retry(2, backoff_s=0.01), breaker=backtrail.Breaker(2), fallback=estimate)
    def route(place):
        if place != "near":
            raise TimeoutError
        return "ten minutes"

    @backtrail.tool(timeout=0.01)
    def hang():
        time.sleep(60)

    print(route("near"), route("far"), route("farther"))
    try:
        hang()
    except backtrail.StepTimeout as error:
        print(error)
"""


def test_a_replay_serves_each_final_outcome_and_runs_no_fallback(project):
    said = project.record(PROGRAM).stdout
    assert said.count("the fallback ran") == 2
    assert project.cli("replay", "last").stdout == said.replace("the fallback ran\n", "")


def test_a_forks_error_is_the_steps_outcome_and_runs_no_fallback(project):
    project.record(PROGRAM)
    forked = project.cli("fork", "last", "--at", "1", "--error", "TimeoutError: down")
    assert forked.stdout == ""
    [step] = project.load().steps
    assert (step.error.message, len(step.attempts), step.estimated) == ("down", 1, False)
