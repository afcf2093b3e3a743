"""Text that reaches a run by a side door is redacted like any other."""

import sys

import pytest


def stored(project):
    return project.cli("show", "--events", "--json").stdout


def test_the_names_of_steps_are_redacted(project):
    project.record("""
        import backtrail
        name = "mail " + "@".join(["bob", "corp.com"])

        @backtrail.tool(name=name, breaker=backtrail.Breaker(1), retry=backtrail.Retry(on=KeyError))
        def send():
            raise KeyError

        for _ in range(2):
            try:
                send()
            except Exception:
                pass
    """)
    assert "bob@corp.com" not in stored(project)
    project.cli("replay", "last")


@pytest.mark.parametrize("stream", ["sys.stdin", "sys.stdin.buffer"])
def test_input_that_is_read_in_pieces_is_redacted_whole(project, stream):
    source = f"""
        import sys, backtrail
        size = 0
        while {stream}.read(4):
            size += 1
        backtrail.tool(lambda size: 0)(size > 0)
    """
    project.record(source, stdin="台北 bob@corp.com\nlast line")
    kept = "".join(event.read_body() for event in project.load().events if event.type == "stdin")
    assert kept.startswith("台北 redacted-")
    assert kept.replace("\r", "").endswith("@example.com\nlast line")


def test_a_prompt_that_asks_for_a_secret_gives_it_away(project):
    source = """
        import backtrail
        backtrail.tool(lambda city, password: 0)(input("City: "), password=input("Password: "))
    """
    project.record(source, stdin="Taipei\ntr0ub4dor\n")
    assert "tr0ub4dor" not in stored(project)
    assert "Taipei" in stored(project)
    project.cli("replay", "last")


def test_settings_given_to_init_hold_in_spawned_children_and_past_a_second_init(project):
    project.record("""
        import multiprocessing, backtrail

        @backtrail.tool
        def lookup(number):
            return f"EMP-{number}"

        if __name__ == "__main__":
            backtrail.init(redact_patterns={"employee": r"EMP-\\d+"}, home="elsewhere")
            backtrail.init(strict=True)
            lookup(1)
            child = multiprocessing.get_context("spawn").Process(target=lookup, args=(2,))
            child.start()
            child.join()
    """)
    assert [step.output[:17] for step in project.load().steps] == ["redacted-employee"] * 2
    assert not (project.path / "elsewhere").exists()


def test_a_run_without_content_keeps_none_in_spans_source_lines_or_its_command(project):
    project.write(
        "agent.py",
        """
        import sys, backtrail
        with backtrail.span("search", query=sys.argv[1]):
            backtrail.tool(lambda text: text)("my diagnosis")
        """,
    )
    project.cli("run", "--", sys.executable, "agent.py", "my diagnosis", env={"BACKTRAIL_CONTENT": "none"})
    assert "diagnosis" not in stored(project)


SESSION = """
    import backtrail

    @backtrail.tool
    def log_in(user):
        return {"token": "Zx81" + "kQp0vT", "note": "keep Zx81" + "kQp0vT safe"}

    @backtrail.tool
    def fetch(session):
        return f"orders of session {session}"

    fetch(log_in("ann")["token"])
"""


def test_a_token_that_is_passed_on_without_its_name_is_hidden_and_replays(project):
    project.record(SESSION)
    assert "Zx81kQp0vT" not in project.cli("export", "last", "--format", "jsonl").stdout
    assert "faithful" in project.cli("replay", "last").stderr


def test_a_secret_that_was_stored_before_anything_named_it_still_replays(project):
    project.record("""
        import backtrail

        @backtrail.llm
        def model(prompt):
            return {"password": prompt.split()[-1]}

        for turn in ("try", "again try"):
            model(f"{turn} Zx81" + "kQp0vT")
    """)
    assert "faithful" in project.cli("replay", "last").stderr


def test_patterns_given_to_init_reach_a_subprocess(project):
    project.write("child.py", "import backtrail\nbacktrail.tool(lambda n: f'EMP-{n}')(123456)")
    project.record("""
        import subprocess, sys, backtrail
        backtrail.init(redact_patterns={"staff": "EMP-[0-9]{6}"})
        subprocess.run([sys.executable, "child.py"], check=True)
    """)
    assert project.load().steps[0].output.startswith("redacted-staff-")
