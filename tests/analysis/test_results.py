import pytest

from backtrail.analysis.diagnosis.recovery import unrecovered_steps
from backtrail.analysis.results import is_cut, is_empty, reported_failure
from tests.support.chats import call, run_of, user


@pytest.mark.parametrize(
    "result",
    [
        {"success": False},
        '{"success": false, "message": "no"}',
        ' {"error": {"code": 500}}',
        {"isError": True},
        {"status": "FAILED"},
        {"response_status": "Error"},
        {"exit_code": 2, "stdout": ""},
        {"status_code": 503},
        "Error: user not found",
        "[ERROR] disk full",
        "KeyError: 'x'",
        "An error occurred while running the tool.",
        "Failed to connect",
        "403 Forbidden",
        "exit code: 1\nno such file",
        "starting\nTraceback (most recent call last):\n  File x\nValueError: bad",
        "collected 3 items\n=== 2 failed, 1 passed in 0.1s ===",
        "错误：订单不存在",
        "查詢失敗，請稍後再試",
        "无法连接数据库",
    ],
)
def test_a_reported_failure_is_seen(result):
    assert reported_failure(result)


@pytest.mark.parametrize(
    "result",
    [
        {"success": True, "error": None},
        {"errors": []},
        {"error": 0.03, "estimate": 5},
        {"payment_id": "p1", "status": "failed"},
        {"exit_code": 0},
        "Error handling in Python is done with try and except.",
        "Error rates fell by half.",
        "The job ran with no error.",
        "exit code: 0",
        "0 failed, 12 passed",
        "没有错误。",
        "错误处理是一门学问",
        ["Error: this is a log line that was searched for"],
        None,
        0,
    ],
)
def test_a_result_that_only_mentions_errors_is_no_failure(result):
    assert reported_failure(result) is None


def test_empty_and_cut_results():
    assert all(map(is_empty, [[], {}, {"rows": [], "count": 0}, "No results found.", "未找到相关订单"]))
    assert not any(
        map(is_empty, [None, "", 0, [0], {"order_id": "A1", "returns": []}, "No smoking, please."])
    )
    assert all(map(is_cut, [{"has_more": True}, '{"rows": [1, 2', "a, b [output truncated]"]))
    assert not any(map(is_cut, ["A truncated cone", '{"a": 1}', "Well…", None]))


@pytest.mark.parametrize(
    ("error", "then", "recovered"),
    [
        ("Error: not found", call("get_user_by_email", {"email": "b"}, "u1"), True),
        ("Error: not found", call("get_user_by_name", {"name": "Li"}, "u1"), True),
        ("Error: not found", call("get_weather", {}, "sun"), False),
        ("Error: timed out", call("get_user_by_email", {"email": "a"}, "u1"), True),
        ("Error: timed out", call("get_user_by_email", {"email": "b"}, "u2"), False),
    ],
)
def test_recovery_needs_a_later_success_of_the_same_purpose(error, then, recovered):
    run = run_of(user("go"), call("get_user_by_email", {"email": "a"}, error), then)
    assert [step.number for step in unrecovered_steps(run)] == ([] if recovered else [2])


@pytest.mark.parametrize(
    ("result", "fails"),
    [
        ({"code": 40012, "message": "订单已发货", "request_id": "r1"}, True),
        ({"status": "0", "info": "INVALID_USER_KEY"}, True),
        ("{'success': False, 'reason': 'closed'}", True),
        ([{"type": "text", "text": "Error: bad credentials"}], True),
        ("<html><head><title>403 Forbidden</title></head></html>", True),
        ({"code": 10000, "msg": "Success"}, False),
        ({"code": 200, "msg": "已受理"}, False),
        ({"status": 2, "message": "已发货"}, False),
        ({"code": 482913, "message": "Code sent"}, False),
        ({"code": 404, "message": "An old page", "tags": ["http"]}, False),
        ("{'a': {1, 2}, 'b': ...}", False),
        ("{'unfinished': ", False),
    ],
)
def test_a_failure_in_an_envelope(result, fails):
    assert bool(reported_failure(result)) == fails


def test_a_tracebacks_error_is_quoted_and_not_the_output_after_it():
    output = 'Traceback (most recent call last):\n  File "a.py"\nKeyError: 1\nSome output\n'
    assert reported_failure(output) == "KeyError: 1"
