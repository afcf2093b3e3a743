"""Chat transcripts, written turn by turn, and what the rules make of them."""

import json

from backtrail.analysis.diagnosis import diagnose
from backtrail.assemble import assemble
from backtrail.formats import chat
from backtrail.settings import Settings


def user(text):
    return [{"role": "user", "content": text}]


def say(text, name=None):
    return [{"role": "assistant", "content": text} | ({"name": name} if name else {})]


def call(name, arguments, result):
    """A call and its result. Text goes as it is, and anything else as JSON."""
    arguments, result = (v if isinstance(v, str) else json.dumps(v) for v in (arguments, result))
    request = {"id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "assistant", "content": None, "tool_calls": [request]},
        {"role": "tool", "tool_call_id": "c", "content": result},
    ]


def together(*calls):
    """Calls that one reply asks for."""
    requests = [asked["tool_calls"][0] | {"id": f"c{n}"} for n, (asked, _) in enumerate(calls)]
    results = [result | {"tool_call_id": f"c{n}"} for n, (_, result) in enumerate(calls)]
    return [{"role": "assistant", "content": None, "tool_calls": requests}, *results]


def tool(name, description="", **parameters):
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


def run_of(*turns, **document):
    return assemble(chat.to_events({"messages": [message for turn in turns for message in turn], **document}))


def why(*turns, **document):
    return diagnosed(run_of(*turns, **document), max_llm_calls=1000)


def diagnosed(run, usual=None, language="en", **settings):
    diagnosis = diagnose(run, Settings(**settings), usual, language)
    assert not [found for found in diagnosis.findings if "Backtrail" in found.suggestion], diagnosis.findings
    return diagnosis


def kinds(diagnosis):
    """The gravest severity of each kind that was found."""
    return {found.kind: found.severity for found in reversed(diagnosis.findings)}


def only(diagnosis, kind):
    (finding,) = [found for found in diagnosis.findings if found.kind == kind]
    return finding
