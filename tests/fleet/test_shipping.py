"""From a machine to the server, and from there to a laptop."""

import gzip
import json
import sys

import pytest

from backtrail.fleet import wire
from backtrail.model.events import HEADER_LINE, encode_events
from tests.support.model_server import Response, Say
from tests.support.served import Served
from tests.support.stories import Story

AGENT = """
    import os, random, sys, backtrail, httpx2

    backtrail.init()

    @backtrail.tool
    def price(city, luck):
        open("ran", "a").close()
        return 120

    @backtrail.agent
    def plan(city, contact):
        request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": f"{city} {contact}"}]}
        reply = httpx2.post(os.environ["SERVER_URL"] + "/v1/chat/completions", json=request).json()
        print(answer := f"{reply['choices'][0]['message']['content']} {price(city, random.random())}")
        return answer

    if __name__ == "__main__":
        plan("台北", "mei@corp.tw")
"""
JOBS = """
    import sys, backtrail

    backtrail.init()
    fetch = backtrail.tool(name="fetch")(lambda n, size: "x " * (size // 2))

    @backtrail.agent
    def job(number, steps, size):
        for n in range(steps):
            fetch(n, size)

    for number in range(int(sys.argv[1])):
        job(number, int(sys.argv[2]), int(sys.argv[3]))
"""
OUTBOX = {"BACKTRAIL_SHIP": "1", "BACKTRAIL_UPKEEP": "0"}


def record(project, runs=1, steps=1, size=10, **options):
    project.python(project.write("jobs.py", JOBS), runs, steps, size, **options)


def post(fleet, body, **headers):
    headers |= {"authorization": f"Bearer {fleet.tokens[0]}", "content-encoding": "gzip"}
    return fleet.served.client.post(wire.SHIP_PATH, content=gzip.compress(body, 1), headers=headers)


def finished(id="a" * 16, **labels):
    story = Story(id=id, **labels)
    story.tool("look", {}, "mei@corp.tw")
    return story.end()


@pytest.mark.parametrize("fleet", ["", "chdb://{}/clickhouse"], indirect=True, ids=["sqlite", "clickhouse"])
def test_a_production_run_replays_and_forks_on_a_laptop(fleet, server):
    machine, laptop = fleet.machine, fleet.laptop
    server.answer = lambda request: Say("搭火車")
    for project in (machine, laptop):
        project.env["SERVER_URL"] = server.url
        project.write("agent.py", AGENT)
    machine.python("agent.py")
    assert fleet.ship()["runs"] == 1
    recorded = machine.load()

    assert "--agent MODULE:FUNCTION" in laptop.cli("pull", recorded.id[:6]).stdout
    assert laptop.json("pull", "last") == [{"id": recorded.id, "outcome": "known"}]
    assert laptop.load().events[1:] == recorded.events[1:]
    assert "not recorded here" in laptop.cli("replay", "last", code=3).stderr
    assert laptop.cli("replay", "last", "--agent", "agent:plan").stdout == "搭火車 120\n"
    fork = laptop.cli("fork", recorded.id, "--at", "2", "--result", "95", "--agent", "agent:plan")
    assert "搭火車 95" in fork.stdout
    assert (len(server.requests), (laptop.path / "ran").exists()) == (1, False)


def test_a_shipped_command_is_not_started_on_the_server(fleet):
    fleet.machine.record("print('hi')")
    fleet.ship()
    assert fleet.hub.json("ls")[0]["origin"] == "received"
    assert "not recorded here" in fleet.hub.cli("replay", "last", code=3).stderr
    assert "-- COMMAND" in fleet.laptop.cli("pull", "last").stdout
    fleet.laptop.write("agent.py", "print('hi')")
    assert fleet.laptop.cli("replay", "last", "--", sys.executable, "agent.py").stdout == "hi\n"


def test_shipping_again_or_to_a_second_server_on_the_store_adds_nothing(fleet):
    record(fleet.machine, runs=3, steps=2)
    sent = fleet.ship()["events"]
    assert fleet.ship()["events"] == 0
    assert fleet.ship("--all")["events"] == sent
    with Served(fleet.hub) as second:
        assert fleet.ship("--server", second.url)["events"] == sent
    assert sum(len(run.events) for run in fleet.arrived()) == sent


def test_a_huge_run_arrives_whole(fleet):
    record(fleet.machine, steps=70, size=2**20)
    record(fleet.machine, size=wire.BATCH_BYTES + 100)
    assert fleet.ship()["lost_events"] == 0
    many, one = fleet.arrived()
    assert [len(step.output) for step in many.steps + one.steps] == [2**20] * 70 + [wire.BATCH_BYTES + 100]


def test_an_event_too_large_to_ship_is_a_gap_and_holds_up_nothing(fleet):
    story = finished()
    story.events[1].attrs["note"] = "x" * (wire.BATCH_BYTES + 1)
    (fleet.machine.home / "journal").mkdir(parents=True)
    story.save(fleet.machine.home / "journal" / f"{'a' * 16}.main.jsonl")
    assert fleet.ship()["lost_events"] == 1
    assert [note.type for note in fleet.arrived()[0].notes] == ["recording.gap"]


def test_an_outage_is_ridden_out_and_the_cap_drops_the_oldest(fleet):
    capped = OUTBOX | {"BACKTRAIL_MAX_UNSHIPPED_MB": "1"}
    with fleet.outage():
        record(fleet.machine, runs=4, size=200_000)
        assert fleet.ship(env=capped, code=2)["dropped_runs"] == 0
        record(fleet.machine, runs=3, size=200_000)
        assert fleet.ship(code=2, env=capped | {"BACKTRAIL_SHIP": "0"})["waiting_runs"] == 7
        outcome = fleet.ship(env=capped, code=2)
        assert (outcome["dropped_runs"], outcome["waiting_runs"]) == (3, 4)

    assert fleet.ship(env=capped)["runs"] == 4
    assert [run.input["number"] for run in fleet.arrived()] == [3, 0, 1, 2]
    metrics = fleet.served.client.get("/metrics", headers={"authorization": f"Bearer {fleet.tokens[1]}"})
    assert "backtrail_dropped_runs_total 3.0" in metrics.text


def test_a_wrong_token_costs_no_run_from_before_shipping_was_turned_on(fleet):
    record(fleet.machine, runs=2, size=2**20)
    assert len(fleet.machine.json("ls")) == 2
    wrong = {"BACKTRAIL_MAX_UNSHIPPED_MB": "1", "BACKTRAIL_INGEST_TOKEN": "wrong"}
    outcome = fleet.ship(env=OUTBOX | wrong, code=2)
    assert (outcome["dropped_runs"], outcome["waiting_runs"]) == (0, 2)


def test_the_local_copy_goes_only_once_it_is_shipped_and_old_enough(fleet):
    machine, at_once = fleet.machine, {"BACKTRAIL_KEEP_SHIPPED_HOURS": "0"}
    record(machine)
    finished().store(machine)
    fleet.ship(env=OUTBOX | at_once | {"BACKTRAIL_INGEST_TOKEN": "wrong"}, code=2)
    fleet.ship(env=OUTBOX)
    fleet.ship(env=at_once)
    assert len(machine.json("ls")) == 2
    fleet.ship(env=OUTBOX | at_once)
    assert [run["id"] for run in machine.json("ls")] == ["a" * 16]
    assert [run.name for run in fleet.arrived()] == ["job"]


def test_an_erased_run_does_not_come_back(fleet):
    record(fleet.machine, runs=2)
    fleet.ship()
    erased, kept = fleet.arrived()
    fleet.hub.cli("rm", erased.id, "--yes")
    with fleet.machine.workspace() as workspace:
        for run in (erased, kept):
            workspace.annotate(run.id, "score", {"name": "late", "value": 1})
    assert fleet.ship("--all")["waiting_runs"] == 0
    assert [(run.id, len(run.scores)) for run in fleet.arrived()] == [(kept.id, 1)]


def test_tokens_are_checked_and_never_shown_or_stored(fleet):
    ingest, read = fleet.tokens
    fleet.machine.record(
        "import os, backtrail; backtrail.event('env', token=os.environ['BACKTRAIL_INGEST_TOKEN'])"
    )
    said = [
        fleet.machine.cli("ship", env={"BACKTRAIL_INGEST_TOKEN": read}, code=2).stderr,
        fleet.machine.cli("ship", env={"BACKTRAIL_INGEST_TOKEN": f"{ingest}\nx"}, code=2).stderr,
        fleet.machine.cli("ship", "--server", fleet.url.replace("//", f"//a:{ingest}@"), code=2).stderr,
        fleet.laptop.cli("pull", "last", env={"BACKTRAIL_READ_TOKEN": ingest}, code=2).stderr,
    ]
    assert all("_TOKEN" in text and ingest not in text and read not in text for text in said)
    fleet.ship()
    assert ingest.encode() not in encode_events(fleet.arrived()[0].events)
    assert "No run there matches ffff" in fleet.laptop.cli("pull", "ffff", code=2).stderr


def test_only_a_receipt_counts_as_delivery(project, server):
    record(project)
    for answer in (Response(b"<h1>Sign in to the network</h1>"), Response({"events": 1, "rejected": 0})):
        server.script(answer)
        assert project.json("ship", "--server", server.url, code=2)[0]["waiting_runs"] == 1


def test_a_folder_cannot_ship_to_itself_nor_a_sender_change_what_the_server_recorded(fleet):
    record(fleet.hub)
    assert "own BACKTRAIL_HOME" in fleet.hub.cli("ship", "--server", fleet.url, code=2).stderr
    (own,) = fleet.arrived()
    assert post(fleet, HEADER_LINE + encode_events(finished(own.id).events)).status_code == 200
    assert fleet.arrived()[0].events == own.events


def test_the_server_checks_and_redacts_what_it_is_sent(fleet):
    lines = encode_events(finished(origin="replay").events).splitlines(keepends=True)
    receipt = post(fleet, b"".join([HEADER_LINE, *lines[:-1], b'{"ts": \xff\n', lines[-1]])).json()
    assert receipt == {"events": len(lines), "rejected": 1}
    (run,) = fleet.arrived()
    assert (run.origin, run.notes[0].type) == ("replay", "recording.gap")
    assert run.steps[0].output.startswith("redacted-")

    assert post(fleet, b"".join(lines)).status_code == 400
    assert "Upgrade" in post(fleet, json.dumps({"format": "backtrail", "version": 99}).encode()).text
    assert post(fleet, HEADER_LINE + b"{}\n" * wire.BATCH_BYTES).status_code == 413
    assert post(fleet, HEADER_LINE, **{wire.SENDER_HEADER: "many"}).status_code == 400
