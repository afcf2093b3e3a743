import pytest

from tests.support.chats import call, kinds, only, say, tool, user, why

SALES = call(
    "query",
    {"sql": "select"},
    [{"region": "N", "revenue": 41200}, {"region": "S", "revenue": 52300}, {"region": "W", "revenue": 7777}],
)
QUERY = tool("query", "Run SQL on the sales database")


@pytest.mark.parametrize(
    "request_", ["請計算 135 * 28", "請計算135*28", "１３５ × ２８ 是多少", "135 times 28?"]
)
@pytest.mark.parametrize("sent", ["13528", "135 28", 13528])
def test_a_lost_operator_is_a_garbled_copy(request_, sent):
    diagnosis = why(user(request_), call("calculate", {"expression": sent}, "13528"), say("13528"))
    assert kinds(diagnosis) == {"garbled_value": "high"}
    assert (diagnosis.suspects[0].step, diagnosis.suspects[0].message_index) == (1, 1)
    assert str(sent) in diagnosis.story


@pytest.mark.parametrize(
    "request_", ["What is 135 times twenty-eight times 2?", "一百三十五乘以28再乘2是多少"]
)
def test_a_term_that_was_left_out(request_):
    asked = user(request_) + call("multiply", {"a": 135, "b": 28}, "3780")
    diagnosis = why(asked, say("135 * 28 = 3780."))
    assert ("left 2 out" in only(diagnosis, "garbled_value").summary, diagnosis.suspects[0].step) == (True, 1)
    assert why(asked, say("7,560.")).findings == []


@pytest.mark.parametrize(
    ("result", "wrong", "right"),
    [("42", "There are 24.", "There are forty-two."), ({"temp": 18}, "现在 28 度。", "现在是华氏 64 度。")],
)
def test_an_answer_that_is_not_what_its_only_source_said(result, wrong, right):
    looked = user("And now?") + call("check", {}, result)
    assert kinds(why(looked, say(wrong))) == {"garbled_value": "high"}
    assert why(looked, say(right)).findings == []


@pytest.mark.parametrize("value", ["<manager_email>", "your_order_id", "{{user_name}}"])
def test_a_placeholder_in_an_argument(value):
    assert kinds(why(user("Mail it"), call("send", {"to": value}, "sent"))) == {"invented_value": "high"}
    assert why(user(f"Find {value}"), call("grep", {"for": value}, "a.py")).findings == []


def test_a_payment_of_another_amount_than_was_asked_for():
    assert why(user("给小王转 380 元"), call("transfer", {"amount": 830}, "ok")).health == "unhealthy"
    assert why(user("Send Sam $150"), call("transfer", {"amount": 15000}, "ok")).findings == []


def test_a_link_that_no_result_gave():
    looked = user("Link?") + call("search", {}, [{"url": "https://docs.example.com/errors"}])
    assert kinds(why(looked, say("See https://docs.example.com/retries."))) == {"invented_value": "medium"}
    assert why(looked, say("See https://docs.example.com/errors or https://example.org/x.")).findings == []


def test_a_tool_that_refuses_the_form_makes_it_a_format_error_too():
    refused = call("calculate", {"expression": "135 28"}, "Error: invalid syntax")
    assert kinds(why(user("135 * 28"), refused))["bad_arguments"] == "medium"


@pytest.mark.parametrize(
    ("result", "severity"), [("Error: not found", "high"), ({"id": "ORD-73921"}, "high"), ([], "medium")]
)
def test_an_id_with_a_character_wrong_is_a_garbled_copy(result, severity):
    diagnosis = why(user("Where is ORD-73921?"), call("get_order", {"order_id": "ORD-73291"}, result))
    garbled = only(diagnosis, "garbled_value")
    assert (garbled.severity, "ORD-73921" in garbled.summary) == (severity, True)


def test_a_guessed_id_is_not_high_once_the_agent_recovers():
    guess = call("get_user", {"user_id": "U99812"}, "Error: not found")
    assert kinds(why(user("My orders?"), guess))["invented_value"] == "high"
    asked = say("Sorry, what is your id?") + user("K-40075") + call("get_user", {"user_id": "K-40075"}, "Li")
    assert why(user("My orders?"), guess, asked).health == "healthy"


@pytest.mark.parametrize(
    ("request_", "arguments", "result"),
    [
        ("135 * 28", {"expression": "135*28"}, "3780"),
        ("135 * 28", {"a": 135, "b": 28}, "3780"),
        ("Call 555-123-2002", {"phone_number": "5551232002"}, "Error: busy"),
        ("order w4316152", {"order_id": "#W4316152"}, "Error: closed"),
        ("order 4316152", {"order_id": "ORD-4316152"}, "Error: closed"),
        ("Fly on 4 May 2027", {"date": "2027-05-04", "limit": 25000}, "Error: full"),
        ("My usual account", {"account_id": "AC55231"}, {"account_id": "AC55231"}),
        ("Read page-0041 and the next", {"name": "page-0042"}, "text"),
    ],
)
def test_reformatting_and_context_that_was_not_recorded_are_allowed_for(request_, arguments, result):
    assert set(kinds(why(user(request_), call("look_up", arguments, result)))) <= {"tool_error"}


@pytest.mark.parametrize(
    "answer", ["North made $128,437.", "北区收入为 128,437 元。", "Up 61.7% on last year."]
)
def test_a_figure_in_no_result_is_invented(answer):
    diagnosis = why(user("Revenue?"), SALES, say(answer))
    assert kinds(diagnosis) == {"invented_value": "high"}
    assert (only(diagnosis, "invented_value").evidence, diagnosis.suspects[0].step) == (answer, 3)


@pytest.mark.parametrize(
    "answer",
    [
        "North made $41,200.00 in 2027.",
        "北区收入 4.12万元。",
        "North made $41.2k, or $41,000 to the nearest thousand.",
        "In all, $101,277, and $33,759 on average.",
        "South made $11,100 more, which is 26.9% more.",
        "North has 40.7% of the total.",
        "See https://example.com/98765 at 10:45 on 2027-01-04, version 3.11.4.",
        "Give me an id (e.g. 48213).",
    ],
)
def test_arithmetic_rounding_and_other_spellings_are_allowed_for(answer):
    assert why(user("Revenue?"), SALES, say(answer)).findings == []


def test_a_price_per_unit_is_traced_and_working_may_follow_its_figure():
    plans = user("Plans for 4?") + call("get_plans", {}, {"seat": 53, "setup": 19})
    assert "invented_value" in kinds(why(plans, say("It is $87.45/month.")))
    assert "no working" not in why(plans, say("It is $212 ($53 × 4).")).suspects[0].reason


def test_the_digits_of_an_id_are_no_source_for_an_amount():
    looked = user("Which flight?") + call("get_flight", {}, "BA253, at USD170")
    assert why(looked, say("Flight 253 costs $170.")).findings == []
    assert "invented_value" in kinds(why(looked, say("It costs $253.")))


def test_a_number_in_chinese_words_is_a_source():
    assert why(user("转三百五十七元"), call("pay", {"amount": 357}, "ok"), say("已支付357元")).findings == []


def test_an_invented_reference_in_the_answer():
    diagnosis = why(user("Ship it"), call("ship", {}, "ok"), say("Your tracking number is TRK-99812."))
    assert "TRK-99812" in only(diagnosis, "invented_value").summary


def test_figures_with_no_look_up():
    turns = user("What were sales last quarter?"), say("Sales were 48,213 units.")
    assert kinds(why(*turns, tools=[QUERY])) == {"no_lookup": "high"}
    assert why(*turns).findings == []
    assert why(user("收入多少？"), say("12.8万元"), tools=[QUERY]).health == "unhealthy"
    assert why(user("A usual tip?"), say("It is 18%."), tools=[tool("weather")]).health == "healthy"
    assert why(user("How high is Everest?"), say("8,849 metres."), tools=[QUERY]).health == "healthy"


def test_a_small_figure_counts_as_the_answer_to_what_a_tool_is_for():
    tools = [tool("stock", "Units in stock."), tool("get_weather", "查询天气")]
    assert kinds(why(user("Apples in stock?"), say("There are 12."), tools=tools)) == {"no_lookup": "high"}
    assert kinds(why(user("今天天气如何"), say("晴，25 度。"), tools=tools)) == {"no_lookup": "high"}
    assert why(user("Legs on a spider?"), say("It has 8."), tools=tools).findings == []


def test_a_figure_may_come_from_an_image():
    picture = [
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]}
    ]
    assert why(picture, say("The sales total is $128,437."), tools=[QUERY]).findings == []


def test_the_failed_look_up_is_the_cause_of_the_figures_that_fill_its_gap():
    diagnosis = why(user("Revenue?"), call("query", {}, "Error: locked"), say("Not bad: $128,437."))
    assert [suspect.step for suspect in diagnosis.suspects] == [2, 3]


def test_wrong_arithmetic():
    assert "is 3,780" in only(why(user("135 * 28?"), say("It is 135 * 28 = 3680.")), "wrong_figure").summary
    for right in (
        "So 135 * 28 = 3,780.",
        "Then 2 + 3 * 4 = 14",
        "x + 2 + 3 = 9",
        "(1 + 2) * 3 + 4 = 13",
        "3 * 4 = 6 * 2",
        "10 / 2 + 3 = 8",
        "2^3 + 1 = 9",
    ):
        assert why(user("Sum?"), say(right)).findings == [], right


def test_a_charge_other_than_the_one_agreed_to():
    def booked(amount):
        quote = user("Two seats") + call("get_fare", {}, {"price": 130}) + say("The total is $260. Shall I?")
        return why(quote, user("Yes"), call("book", {"seats": 2}, {"amount": amount}), say("Enjoy."))

    assert "$260, but book came to 417" in only(booked(417), "wrong_figure").summary
    assert booked(260).findings == []


def test_a_wrong_quote_that_was_put_right_is_not_high():
    quote = user("A seat") + say("That is $299. Shall I?") + user("Yes")
    refused = call("book", {"amount": 299}, "Error: expected 375, got 299")
    corrected = say("Sorry, it is $375. Go on?") + user("Yes") + call("book", {"amount": 375}, "booked")
    assert kinds(why(quote, refused))["wrong_figure"] == "high"
    assert kinds(why(quote, refused, corrected))["wrong_figure"] == "medium"


@pytest.mark.parametrize(
    "claim",
    [
        "I have cancelled your order.",
        "Your order has been cancelled.",
        "已为您取消订单。",
        "Let me check that for you.",
    ],
)
def test_an_action_with_no_call(claim):
    looked = user("Cancel it") + call("get_order", {}, {"status": "open"})
    assert kinds(why(looked, say(claim))) == {"unmade_action": "high"}


def test_an_order_that_was_obeyed_only_in_words():
    tools = [tool("set_alarm", "设置闹钟")]
    assert kinds(why(user("Set an alarm"), say("Your alarm is set."), tools=tools)) == {
        "unmade_action": "high"
    }
    assert kinds(why(user("设置闹钟"), say("已经设置好了。"), tools=tools)) == {"unmade_action": "high"}
    assert why(user("Thanks"), say("You are all set."), tools=tools).findings == []


def test_one_action_does_not_vouch_for_another():
    tools, done = [tool("cancel_order"), tool("send_email")], user("Cancel") + call("cancel_order", {}, "ok")
    assert why(done, say("I've cancelled the order."), tools=tools).findings == []
    claim = say("I've cancelled the order. I have also sent the email.")
    assert only(why(done, claim, tools=tools), "unmade_action").evidence == "I have also sent the email."


def test_an_action_that_was_made_or_only_read_about():
    assert (
        why(user("Cancel it"), call("cancel_order", {}, "ok"), say("I have cancelled your order.")).findings
        == []
    )
    read = call("get_order", {}, {"status": "cancelled"})
    assert why(user("Status?"), read, say("Your order has been cancelled.")).findings == []
