"""The runs that the pages are tested on."""

import time

from backtrail.model.messages import Media, Message
from tests.support.stories import Story, trip

TRIP, TUNED, SUM, FORK, HOSTILE, LONG, CHAT = (digit * 16 for digit in "1234567")
BIG_NUMBER = 2**70
PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
STAND_IN = "redacted-secret-0123456789ab"
NOW = time.time()


def markup(elsewhere):
    """Text that would run, load or break out of its place, if it were ever more than text."""
    return (
        f"\"'></template></script></title><img src='{elsewhere}/a' onerror='window.ran=1' id=injected>"
        "<script>window.ran=1</script><a href='javascript:window.ran=1'>x</a> {{ 7*7 }} $(date) `date`"
    )


def calculator(run_id=SUM, expression="13528", result="13528", **labels):
    story = Story("calculator", id=run_id, start=NOW - 300, **labels)
    story.say("system", "Use the tool.").say("user", "請計算 135 * 28")
    story.model(calls=[("calculate", {"expression": expression})], reasoning="A product is wanted.")
    story.tool("calculate", {"expression": expression}, result)
    return story.model(f"The answer is {result}.").end()


def hostile(elsewhere):
    text = markup(elsewhere)
    labels = {"tags": [text], "session_id": text, "user_id": text, "metadata": {text: text}}
    story = Story(text, id=HOSTILE, start=NOW - 200, **labels).say("system", text)
    urls = [f"{elsewhere}/b.png", "javascript:window.ran=1", "data:image/svg+xml;base64,PHN2Zy8+", PIXEL]
    story._history.append(Message("user", text, media=[Media("image", url) for url in urls]))
    with story.span(text, text):
        story.model(text, name=text, reasoning=text, calls=[(text, {text: text})])
        story.tool(text, {text: text}, {text: [text, {"id": BIG_NUMBER, "key": STAND_IN, "src": urls[0]}]})
        story.tool("short", {}, "it's $(date) `date`")
        story.tool(text, text, failures=[{"error_type": text}] * 2)
        story.emit("decision", attrs={"reason": text, "chosen": text})
        story.model(text, name=text)
    story.emit("score", attrs={"name": text, "value": text, "comment": text})
    story.emit("chaos.result", body={"verdict": text})
    return story.end("failed", reason=text)


def long_run(turns, run_id=LONG):
    story = Story("crawler", id=run_id, start=NOW - 90_000).say("user", "Fetch every page.")
    for page in range(turns):
        story.model(calls=[("fetch", {"page": page})], ms=20).tool(
            "fetch", {"page": page}, f"text {page}", ms=9
        )
    return story.end()


def chat():
    story = Story("support", id=CHAT, start=NOW - 100, session_id="chat-42").say("system", "Be brief. " * 400)
    for turn in range(60):
        story.say("user", f"question {turn}" if turn else "我要退款").model(f"answer {turn}")
    return story.end()


def everyday():
    fork = {"at": 1, "edit": {"arguments": {"expression": "135*28"}}}
    return [
        trip(id=TRIP, start=NOW - 500),
        trip(attempts=2, timeout_ms=500, id=TUNED, start=NOW - 400),
        calculator(),
        calculator(FORK, "135 * 28", "3780", origin="fork", parent_run_id=SUM, fork=fork),
        long_run(600),
        chat(),
    ]
