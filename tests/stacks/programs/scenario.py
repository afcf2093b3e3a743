"""What the programs share: one task, one tool, and `python PROGRAM.py MODE`."""

import asyncio
import inspect
import os
import sys
import time
import uuid

QUESTION = "北京、巴黎和亚特兰蒂斯的天气如何？"


def effect(text):
    with open("effects.log", "a", encoding="utf-8") as log:
        log.write(f"{text}\n")


def look_up(city, error=ValueError):
    effect(city)
    if city == "Atlantis":
        raise error("no such city")
    return f"sunny in {city}"


def instructions():
    now = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time()))
    return f"You report the weather {os.environ.get('TONE', 'briefly')}. It is {now}. Request {uuid.uuid4()}."


def main(modes, cases=()):
    """A mode is asked twice, so that a changed prompt diverges at a later step than the first."""

    async def ask_twice(ask):
        for system, question in (("You greet people.", "Hello"), (instructions(), QUESTION)):
            print(await ask(system, question))

    function = next(function for function in (*modes, *cases) if function.__name__ == sys.argv[1])
    if function in cases:
        print(asyncio.run(function()) if inspect.iscoroutinefunction(function) else function())
    elif inspect.iscoroutinefunction(function):
        asyncio.run(ask_twice(function))
    else:
        print(function("You greet people.", "Hello"))
        print(function(instructions(), QUESTION))
