"""CPU added to a model call with 20 KB of new messages, beside OpenInference and vcrpy.

The real SDK talks to a server in another process. In one process, batches with and without the recorder
take turns, and the figure is the median difference in process CPU, background export included.
vcrpy reads a stream to its end before it hands any of it on, which saves the client work on every chunk:
its streamed figure can be below zero.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from benchmarks.harness import Row, prose, python, report, versus

PROMPT_BYTES = 20_000
REPLY_CHARS = 400
"""The server streams four characters an event."""
BATCH = 10

Ask = Callable[[str, bool], object]
Recording = Callable[[], AbstractContextManager[object]]


def openai_chat(url: str) -> Ask:
    import openai

    client = openai.OpenAI(base_url=url, api_key="key")

    def ask(text: str, stream: bool) -> object:
        options: Any = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        messages: Any = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(model="gpt-4o", messages=messages, **options)
        return list(reply) if stream else reply

    return ask


def openai_responses(url: str) -> Ask:
    import openai

    client = openai.OpenAI(base_url=url, api_key="key")

    def ask(text: str, stream: bool) -> object:
        reply = client.responses.create(
            model="gpt-4o", input=[{"role": "user", "content": text}], stream=stream
        )
        return list(reply) if stream else reply

    return ask


def anthropic_messages(url: str) -> Ask:
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="key")

    def ask(text: str, stream: bool) -> object:
        messages: Any = [{"role": "user", "content": text}]
        reply = client.messages.create(
            model="claude-sonnet-4-6", max_tokens=999, messages=messages, stream=stream
        )
        return list(reply) if stream else reply

    return ask


def gemini(url: str) -> Ask:
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": url})

    def ask(text: str, stream: bool) -> object:
        if stream:
            return list(client.models.generate_content_stream(model="gemini-2.5-flash", contents=text))
        return client.models.generate_content(model="gemini-2.5-flash", contents=text)

    return ask


# Each protocol's client, and the module and class of OpenInference's instrumentor for it.
PROTOCOLS = {
    "OpenAI Chat": (openai_chat, "openai", "OpenAIInstrumentor"),
    "OpenAI Responses": (openai_responses, "openai", "OpenAIInstrumentor"),
    "Anthropic": (anthropic_messages, "anthropic", "AnthropicInstrumentor"),
    "Gemini": (gemini, "google_genai", "GoogleGenAIInstrumentor"),
}


def with_backtrail(folder: str) -> Recording:
    import httpx2

    import backtrail

    bare = httpx2.Client._transport_for_url
    backtrail.init(home=folder, upkeep=False)
    hooked = httpx2.Client._transport_for_url

    @contextmanager
    def recording() -> Iterator[None]:
        httpx2.Client._transport_for_url = hooked
        yield
        httpx2.Client._transport_for_url = bare

    httpx2.Client._transport_for_url = bare
    return recording


def with_openinference(url: str, module: str, name: str) -> Recording:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces")))
    instrumentor = getattr(import_module(f"openinference.instrumentation.{module}"), name)()
    _exports.append(provider.force_flush)

    @contextmanager
    def recording() -> Iterator[None]:
        instrumentor.instrument(tracer_provider=provider, skip_dep_check=True)
        yield
        instrumentor.uninstrument()

    return recording


def with_vcrpy(folder: str) -> Recording:
    import vcr

    @contextmanager
    def recording() -> Iterator[None]:
        with vcr.use_cassette(f"{tempfile.mkdtemp(dir=folder)}/cassette.yaml") as cassette:
            # Leaving the block would save it, but would also count the time that unpatching takes.
            _exports.append(cassette._save)
            yield
            _exports.pop()
            assert len(cassette) == BATCH

    return recording


_exports: list[Callable[[], object]] = []
"""What puts the calls so far where they are kept. Backtrail has nothing to add: it writes as it goes."""


def added_ms(ask: Ask, stream: bool, recording: Recording, rounds: int) -> float:
    generator = random.Random(1)

    def batch_ms() -> float:
        texts = [prose(generator, PROMPT_BYTES) for _ in range(BATCH)]
        started = time.process_time()
        for text in texts:
            ask(text, stream)
        for export in _exports:
            export()
        return (time.process_time() - started) * 1000 / BATCH

    differences = []
    for _ in range(rounds + 1):
        bare_ms = batch_ms()
        with recording():
            differences.append(batch_ms() - bare_ms)
    return statistics.median(differences[1:])


def measure(url: str, protocol: str, recorder: str, rounds: int) -> None:
    make_client, *instrumentor = PROTOCOLS[protocol]
    ask = make_client(url)
    with tempfile.TemporaryDirectory() as folder:
        recording = {
            "backtrail": lambda: with_backtrail(folder),
            "openinference": lambda: with_openinference(url, *instrumentor),
            "vcrpy": lambda: with_vcrpy(folder),
        }[recorder]()
        print(json.dumps([added_ms(ask, stream, recording, rounds) for stream in (False, True)]))


def compare(url: str, protocol: str, rounds: int) -> Iterator[Row]:
    def figures(recorder: str) -> list[float]:
        return json.loads(
            python("-m", __spec__.name, "--rounds", str(rounds), "--measure", url, protocol, recorder)
        )

    ours = figures("backtrail")
    peers = {"vcrpy": (figures("vcrpy"), 2)}
    if find_spec(f"openinference.instrumentation.{PROTOCOLS[protocol][1]}"):
        peers["OpenInference"] = figures("openinference"), 3
    for index, mode in enumerate(("plain", "streamed")):
        for peer, (theirs, target) in peers.items():
            yield versus(
                f"CPU added to a 20 KB {protocol} call, {mode}",
                ours[index],
                peer,
                theirs[index],
                "ms",
                target,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="pairs of batches for each figure")
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(*arguments.measure, arguments.rounds)
        return

    from tests.support.model_server import ModelServer, Response, Say
    from tests.support.protocols import by_path

    reply = Say(prose(random.Random(0), 2 * REPLY_CHARS)[:REPLY_CHARS])
    server = ModelServer()
    server.render = by_path
    server.answer = lambda request: (
        server.requests.clear() or (Response(b"") if "traces" in request.path else reply)
    )
    for protocol in arguments.protocol or PROTOCOLS:
        report(*compare(server.url, protocol, arguments.rounds))
    server.stop()


if __name__ == "__main__":
    main()
