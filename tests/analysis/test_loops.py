import pytest

from tests.support.chats import call, kinds, only, say, user, why

ASK = user("Do it.")


def rounds(edits, results):
    pairs = zip(edits, results, strict=True)
    return [
        call("edit_file", {"text": edit}, "saved") + call("run_tests", {}, result) for edit, result in pairs
    ]


def test_three_equal_calls_are_a_loop_from_the_first_repeat():
    diagnosis = why(ASK, *[call("search", {"q": "退款"}, "政策")] * 3, say("好"))
    loop = only(diagnosis, "loop")
    assert (loop.severity, loop.step, diagnosis.suspects[0].step) == ("high", 4, 4)
    assert "退款" in loop.evidence


def test_a_timestamp_in_the_result_is_no_progress():
    calls = [call("search", {"q": "a"}, {"hits": ["x"], "at": f"2027-01-04T10:00:0{n}Z"}) for n in range(3)]
    assert kinds(why(ASK, *calls)) == {"loop": "high"}


def test_a_cycle_is_one_loop():
    cycle = call("open_page", {"n": "a"}, "A") + call("go_back", {}, "B")
    assert "open_page → go_back" in only(why(ASK, cycle * 3), "loop").summary


def test_different_edits_that_never_pass_are_a_loop():
    diagnosis = why(ASK, *rounds("abc", [f"AssertionError: got {n}" for n in (1, 2, 3)]))
    assert "edit_file → run_tests 3 times" in only(diagnosis, "loop").summary


@pytest.mark.parametrize(
    "queries",
    [
        ["cheap hotels in Taipei", "cheap Taipei hotels", "best cheap hotels Taipei"],
        ["台北便宜酒店", "台北便宜的酒店", "台北便宜酒店推荐"],
    ],
)
def test_rewording_for_the_same_result_is_a_loop(queries):
    assert kinds(why(ASK, *(call("search", {"q": query}, []) for query in queries))) == {"loop": "medium"}


@pytest.mark.parametrize("phrase", ["It is about cats. ", "这是关于猫的文章，"])
def test_a_reply_that_cannot_stop_is_a_loop(phrase):
    assert kinds(why(ASK, say("Well. " + phrase * 12))) == {"loop": "high"}
    assert why(ASK, say(phrase * 3 + "-" * 200)).findings == []


def test_a_model_that_repeats_itself_is_a_loop():
    assert "loop" in kinds(
        why(ASK, say("Please look for the timetable again, and report what it says today.") * 3)
    )


@pytest.mark.parametrize(
    "turns",
    [
        pytest.param([call("job_status", {}, {"done": f"{n}%"}) for n in (10, 40, 90)], id="polling moves"),
        pytest.param([call("job_status", {}, s) for s in ["pending"] * 4 + ["done"]], id="polling ends"),
        pytest.param(
            [call("sleep", {"s": 5}, "ok") + call("job_status", {}, s) for s in ["pending"] * 4 + ["done"]],
            id="polling with pauses",
        ),
        pytest.param([call("list_rows", {"page": n}, [n]) for n in range(5)], id="paging"),
        pytest.param([call("next_page", {}, [n]) for n in range(5)], id="paging by a cursor"),
        pytest.param([call("search", {"q": f"flights on May {n}"}, []) for n in (1, 2, 3)], id="other dates"),
        pytest.param([call("send_note", {"text": f"hello dear {n}"}, "sent") for n in "ABC"], id="a batch"),
        pytest.param([call("weather", {}, "sun") + say("Sun.") + user("Now?")] * 3, id="asked again"),
        pytest.param([call("get_time", {}, f"2027-01-04T10:00:0{n}") for n in range(3)], id="a clock"),
        pytest.param(
            [call("list_files", {}, "a b") + call("read", {"f": f}, f * 9) for f in "abc"], id="between work"
        ),
        pytest.param(
            [call("fetch", {}, r) for r in ["Error: 503"] * 3 + ["page"]], id="retried until it worked"
        ),
        pytest.param(rounds("abc", [f"{n} failed, 1 passed" for n in (5, 3, 1)]), id="fewer tests fail"),
        pytest.param(rounds("abcd", ["1 failed"] * 3 + ["2 passed"]), id="the tests pass at last"),
    ],
)
def test_progress_is_no_loop(turns):
    diagnosis = why(ASK, *turns)
    assert ("loop" in kinds(diagnosis), diagnosis.health) == (False, "healthy")
