"""The program that the version 1 samples beside it were recorded from. It must not change."""

import dataclasses
import datetime
import os
import random

import httpx2

import backtrail


@dataclasses.dataclass
class Order:
    number: int
    owner: str
    placed: datetime.date
    items: tuple


@backtrail.tool(retry=backtrail.Retry(attempts=2, backoff_s=0.001))
def find_order(number):
    return Order(number, "mei.lin@mailbox.tw", datetime.date(2026, 5, 4), ("茶", 2**70))


@backtrail.tool
def refund(number):
    raise PermissionError("too late")


def ask(messages, stream):
    request = {"model": "gpt-4o", "messages": messages, "stream": stream}
    return httpx2.post(
        os.environ.get("SERVER_URL", "http://localhost") + "/v1/chat/completions", json=request
    )


@backtrail.agent(tags=["sample"])
def support(question):
    messages = [{"role": "system", "content": f"Ticket {random.randrange(10**6)}"}]
    messages.append({"role": "user", "content": question})
    reply = ask(messages, stream=False).json()["choices"][0]["message"]
    with backtrail.span("act"):
        order = find_order(7)
        try:
            refund(order.number)
        except PermissionError as error:
            backtrail.decision(str(error), chosen="apologise")
    messages += [
        reply,
        {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": order.owner},
    ]
    ask(messages, stream=True)
    return f"{order.placed:%B} {order.items}"


print(support(input()))
