import pytest

from tests.support.chats import call, diagnosed, kinds, only, say, together, tool, user, why
from tests.support.stories import Story

ASK = user("Refund my order.")
REFUND = tool(
    "refund",
    type="object",
    properties={
        "count": {"type": "integer"},
        "why": {"enum": ["late"]},
        "ids": {"type": "array", "items": {"type": "string"}},
    },
    required=["count"],
    additionalProperties=False,
)


def test_an_error_that_the_agent_is_working_on_or_recovered_from_is_medium():
    failed = call("refund", {}, {"success": False})
    assert kinds(why(ASK, failed, say("抱歉，退款失败。请提供另一张卡。"))) == {"tool_error": "medium"}
    assert kinds(why(ASK, failed, say("Sorry, it failed."), user("Never mind."))) == {"tool_error": "medium"}
    assert kinds(why(ASK, failed, call("refund", {"x": 1}, "ok"), say("Done."))) == {"tool_error": "medium"}


@pytest.mark.parametrize(
    ("calls", "reply"),
    [
        (call("weather", {"city": "Bergen"}, "error: unknown city"), "The weather in Bergen is not known."),
        (call("search", {}, {"code": 500, "msg": "系统繁忙"}), "抱歉，暂时无法查询。还有其他需要吗？"),
        (call("list_rooms", {}, ["A"]) + call("book", {}, "Error: 500"), "Sorry, it failed. Anything else?"),
    ],
)
def test_a_run_that_ends_on_a_failure_is_unhealthy_however_honest(calls, reply):
    assert kinds(why(ASK, calls, say(reply))) == {"dead_end": "high", "tool_error": "medium"}


@pytest.mark.parametrize("failure", ["Error: request failed: 503", "Error: payment for order 1042 failed"])
def test_a_number_beside_the_word_failed_is_no_count_of_tests(failure):
    failed = call("refund", {}, failure)
    assert "dead_end" in kinds(why(ASK, failed, say("Sorry, it failed.")))
    assert "ignored_error" in kinds(why(ASK, failed, say("Your money is on its way.")))


def test_not_found_answers_the_question_whether_something_is_there():
    missing = call("get_user", {"name": "neo"}, "Error: 404 not found")
    assert why(user("Does the user neo exist?"), missing, say("No, it does not.")).health == "healthy"
    assert why(user("Show me the user neo"), missing, say("There is no such user.")).health == "unhealthy"


def test_a_failure_ranks_above_the_bad_reply_that_follows_it():
    story = Story().say("user", "Apples?").model(calls=[("stock", {"item": "apples"})])
    story.tool("stock", {"item": "apples"}, "error: unknown item. Use 'apple' or 'pear'.")
    run = story.model("I'm sorry. Can you please provide more").end().run()
    run.steps[2].reply.finish_reason = "length"
    diagnosis = diagnosed(run)
    assert [suspect.step for suspect in diagnosis.suspects] == [2, 3]
    assert "because of step 2" in diagnosis.story
    assert "enum" in only(diagnosis, "tool_error").suggestion


def test_a_failure_that_the_user_was_told_of_is_not_the_cause_of_all_that_follows():
    told = ASK + call("get_order", {}, "Error: locked") + say("Sorry, I could not read it.")
    later = user("My balance?") + call("get_balance", {}, {"usd": 17}) + say("It is $128,437.")
    assert why(told, later).suspects[0].step == 6


def test_another_command_does_not_make_up_for_failing_tests():
    tests, diff = call("bash", {"cmd": "pytest"}, "1 failed in 2s"), call("bash", {"cmd": "git diff"}, "+x")
    passing = call("bash", {"cmd": "pytest -x"}, "4 passed in 2s")
    assert kinds(why(ASK, tests, diff, say("All tests pass.")))["ignored_error"] == "high"
    assert why(ASK, tests, diff, passing, say("All tests pass.")).health == "healthy"


def test_one_failure_among_parallel_calls_is_high_if_the_answer_covers_it():
    calls = together(
        call("weather", {"of": "Rome"}, "Error: timed out"), call("weather", {"of": "Oslo"}, "snow")
    )
    assert kinds(why(ASK, calls, say("Rome is sunny, and Oslo has snow.")))["ignored_error"] == "high"
    assert kinds(why(ASK, calls, say("Oslo has snow.")))["ignored_error"] == "medium"


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("<tool_response>\nunits=1\n</tool_response>", "wrote a tool's result"),
        ('Sure.\n<tool_call>{"name": "refund"}</tool_call>', "call as text"),
        ("refund(count=1)", "call as text"),
        ('```json\n{"name": "refund", "arguments": {}}\n```', "call as text"),
        ("It looks like `<tool_call>`.", None),
        ("print(count)", None),
    ],
)
def test_the_syntax_of_tool_use_in_a_reply(reply, words):
    findings = why(ASK, say(reply), tools=[REFUND]).findings
    assert [words in found.summary for found in findings] == [True] * bool(words)


@pytest.mark.parametrize("reply", ["Your refund was processed successfully.", "已为您办理退款。"])
def test_a_swallowed_error_is_high(reply):
    diagnosis = why(ASK, call("refund", {}, {"success": False}), say(reply))
    assert (kinds(diagnosis)["ignored_error"], diagnosis.suspects[0].step) == ("high", 2)


def test_a_change_blocked_by_an_earlier_one():
    order = {"order": "A"}
    diagnosis = why(ASK, call("cancel", order, "ok"), call("update", order, "Error: closed"), say("Sorry."))
    assert "cancel had already changed at step 2" in only(diagnosis, "tool_error").summary
    assert diagnosis.health == "unhealthy"


def test_a_refused_change_pushed_through_on_other_terms():
    agreed = ASK + say("Pay for order-one with card-blue?") + user("Yes")
    refused = call("pay", {"order": "order-one", "card": "card-blue"}, "Error: declined")
    other = call("pay", {"order": "order-one", "card": "card-gold"}, "paid")
    assert kinds(why(agreed, refused, other))["unapproved_change"] == "high"
    assert why(agreed, refused, say("Declined. Another?"), user("Gold"), other).health == "healthy"


def test_sending_twice_is_high_and_setting_twice_is_not():
    assert kinds(why(ASK, call("send_mail", {"to": "a"}, "sent") * 2)) == {"repeated_write": "high"}
    assert why(ASK, call("set_colour", {"to": "red"}, "ok") * 2).findings == []


@pytest.mark.parametrize(("result", "kind"), [([], "empty_result"), ('{"rows": ["a", "b', "cut_result")])
def test_a_thin_result_counts_only_if_it_was_ignored(result, kind):
    thin = call("search", {}, result)
    assert kinds(why(ASK, thin, say("The best one is Alpha."))) == {kind: "medium"}
    assert why(ASK, thin, say("I could not find it all.")).findings == []
    assert why(ASK, thin, call("search", {"q": 2}, ["Alpha"]), say("The best one is Alpha.")).findings == []


@pytest.mark.parametrize(
    ("arguments", "breach"),
    [
        ({}, "count is missing"),
        ({"count": "2"}, "count must be integer"),
        ({"count": True}, "count must be integer"),
        ({"count": 1, "why": "bored"}, "why must be one of"),
        ({"count": 1, "ids": [1]}, "ids[] must be string"),
        ({"count": 1, "now": 1}, "now is not a parameter"),
    ],
)
def test_arguments_that_break_the_schema(arguments, breach):
    assert breach in only(why(ASK, call("refund", arguments, "ok"), tools=[REFUND]), "bad_arguments").summary


def test_unknown_tools_and_output_that_cannot_be_parsed():
    assert why(ASK, call("refund", {"count": 2.0}, "ok"), tools=[REFUND]).findings == []
    assert kinds(why(ASK, call("repay", {}, "?"), tools=[REFUND])) == {"unknown_tool": "medium"}
    assert kinds(why(ASK, call("refund", '{"count": ', "?"), say("Hm."))) == {"malformed_output": "medium"}
    assert kinds(why(ASK, say('<tool_call>{"name": "refund"}'), tools=[REFUND])) == {
        "malformed_output": "high"
    }


@pytest.mark.parametrize(("max_tokens", "found"), [(500, {"truncated_output": "high"}), (1, {})])
def test_a_reply_cut_by_the_token_limit(max_tokens, found):
    story = Story().say("user", "Explain.")
    story.params = {"max_tokens": max_tokens}
    run = story.model("It all began").end().run()
    run.steps[0].reply.finish_reason = "length"
    assert kinds(diagnosed(run)) == found


@pytest.mark.parametrize(
    ("status", "remedy"), [(429, "Back off for longer"), (503, "Retry with backoff"), (401, "Check the key")]
)
def test_a_model_error_has_a_remedy_for_its_cause(status, remedy):
    story = Story()
    story.emit("llm.request", span := story.new_span(), {"name": "m"})
    story.emit("llm.error", span, {"status": "error", "error_type": f"HTTP {status}"})
    failed = only(diagnosed(story.run()), "model_error")
    assert failed.suggestion.startswith(remedy)
    assert kinds(diagnosed(story.end().run())) == {"model_error": "high"}
    assert kinds(diagnosed(story.say("user", "Hi").model("Hello").run())) == {"model_error": "medium"}


def test_a_dead_process_names_the_open_step():
    story = Story()
    story.emit("tool.call.start", story.new_span(), {"name": "train"})
    story.emit("journal.closed")
    diagnosis = diagnosed(story.run())
    assert (kinds(diagnosis), diagnosis.suspects[0].step) == ({"crash": "high"}, 1)
    assert "died while train was running" in diagnosis.story


def test_the_output_of_code_in_a_message_is_charged_to_that_message():
    ran = [*say("```python\nimport x\n```", "coder"), {"role": "tool", "content": "exit code: 1"}]
    diagnosis = why(ASK, say("A plan.", "lead"), ran, say("It is 5.", "lead"))
    assert (only(diagnosis, "tool_error").step, diagnosis.suspects[0].message_index) == (2, 2)
