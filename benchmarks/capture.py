"""CPU added to a model call, beside OpenInference and vcrpy.

The real SDK talks to a server in another process. In one process, batches with each recorder and with none
take turns, and the figure is the median difference in process CPU, background export included.
vcrpy reads a stream to its end before it hands any of it on, which saves the client work on every chunk:
its streamed figure can be below zero.
"""

import argparse
import base64
import json
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from importlib.util import find_spec
from itertools import cycle
from typing import Any, NamedTuple

from benchmarks.harness import Row, prose, python, report, versus

Ask = Callable[[list[str], bool], object]
"""Sends a conversation, in which the user and the model take turns. A `data:` URL in it is an image."""
Recording = Callable[[], AbstractContextManager[Callable[[], object] | None]]
"""Switches a recorder on, and gives what puts the calls so far where they are kept."""


class Load(NamedTuple):
    title: str
    conversation: Callable[[random.Random], list[str]]
    reply_chars: int = 400
    """The server streams four characters an event."""
    batch: int = 10


def chinese(generator: random.Random, size_bytes: int) -> str:
    return "".join(chr(generator.randrange(0x4E00, 0x6000)) for _ in range(size_bytes // 3))


def history(generator: random.Random) -> list[str]:
    resent = random.Random(0)
    return [*(prose(resent, 500) for _ in range(400)), prose(generator, 500)]


def image(generator: random.Random) -> list[str]:
    return [f"data:image/png;base64,{base64.b64encode(generator.randbytes(2**20)).decode()}"]


LOADS = {
    "usual": Load("a 20 KB", lambda generator: [prose(generator, 20_000)]),
    "chinese": Load("a 20 KB Chinese", lambda generator: [chinese(generator, 20_000)]),
    "history": Load("a 200-turn", history, batch=3),
    "image": Load("a 1 MB image", image, batch=2),
    "long": Load("a 5,000-event", lambda generator: [prose(generator, 500)], reply_chars=20_000, batch=1),
}


def messages(texts: list[str], image_part: Callable[[str], Any]) -> Any:
    return [
        {"role": role, "content": [image_part(text)] if text.startswith("data:") else text}
        for role, text in zip(cycle(("user", "assistant")), texts, strict=False)
    ]


def openai_chat(url: str) -> Ask:
    import openai

    client = openai.OpenAI(base_url=url, api_key="key")

    def ask(texts: list[str], stream: bool) -> object:
        options: Any = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        sent = messages(texts, lambda data: {"type": "image_url", "image_url": {"url": data}})
        reply = client.chat.completions.create(model="gpt-4o", messages=sent, **options)
        return list(reply) if stream else reply

    return ask


def openai_responses(url: str) -> Ask:
    import openai

    client = openai.OpenAI(base_url=url, api_key="key")

    def ask(texts: list[str], stream: bool) -> object:
        sent = messages(texts, lambda data: {"type": "input_image", "image_url": data})
        reply = client.responses.create(model="gpt-4o", input=sent, stream=stream)
        return list(reply) if stream else reply

    return ask


def anthropic_messages(url: str) -> Ask:
    import anthropic

    client = anthropic.Anthropic(base_url=url, api_key="key")

    def image_part(data: str) -> Any:
        source = {"type": "base64", "media_type": "image/png", "data": data.partition(",")[2]}
        return {"type": "image", "source": source}

    def ask(texts: list[str], stream: bool) -> object:
        sent = messages(texts, image_part)
        reply = client.messages.create(
            model="claude-sonnet-4-6", max_tokens=999, messages=sent, stream=stream
        )
        return list(reply) if stream else reply

    return ask


def gemini(url: str) -> Ask:
    from google import genai

    client = genai.Client(api_key="key", http_options={"base_url": url})

    def part(text: str) -> Any:
        if text.startswith("data:"):
            return {"inline_data": {"mime_type": "image/png", "data": text.partition(",")[2]}}
        return {"text": text}

    def ask(texts: list[str], stream: bool) -> object:
        turns = zip(cycle(("user", "model")), texts, strict=False)
        sent: Any = [{"role": role, "parts": [part(text)]} for role, text in turns]
        if stream:
            return list(client.models.generate_content_stream(model="gemini-2.5-flash", contents=sent))
        return client.models.generate_content(model="gemini-2.5-flash", contents=sent)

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

    @contextmanager
    def recording() -> Iterator[Callable[[], object]]:
        instrumentor.instrument(tracer_provider=provider, skip_dep_check=True)
        yield provider.force_flush
        instrumentor.uninstrument()

    return recording


def with_vcrpy(folder: str) -> Recording:
    import vcr

    @contextmanager
    def recording() -> Iterator[Callable[[], object]]:
        with vcr.use_cassette(f"{tempfile.mkdtemp(dir=folder)}/cassette.yaml") as cassette:
            # Leaving the block would save it, but would also count the time that unpatching takes.
            yield cassette._save
            assert len(cassette)

    return recording


def added_ms(ask: Ask, stream: bool, load: Load, recorders: dict[str, Recording], rounds: int) -> Any:
    generator = random.Random(1)

    def batch_ms(recording: Recording) -> float:
        conversations = [load.conversation(generator) for _ in range(load.batch)]
        with recording() as export:
            started = time.process_time()
            for texts in conversations:
                ask(texts, stream)
            if export:
                export()
            return (time.process_time() - started) * 1000 / load.batch

    differences: dict[str, list[float]] = {name: [] for name in recorders}
    for _ in range(rounds + 1):
        for name, recording in recorders.items():
            # Either may come first: the batch after a peer's pays for its garbage and its cold caches.
            order = generator.sample([recording, nullcontext], 2)
            times = {each: batch_ms(each) for each in order}
            differences[name].append(times[recording] - times[nullcontext])
    return {name: statistics.median(found[1:]) for name, found in differences.items()}


def measure(url: str, protocol: str, load: str, rounds: int) -> None:
    make_client, module, instrumentor = PROTOCOLS[protocol]
    ask = make_client(url)
    with tempfile.TemporaryDirectory() as folder:
        recorders = {"Backtrail": with_backtrail(folder), "vcrpy": with_vcrpy(folder)}
        if find_spec(f"openinference.instrumentation.{module}"):
            recorders["OpenInference"] = with_openinference(url, module, instrumentor)
        print(json.dumps([added_ms(ask, stream, LOADS[load], recorders, rounds) for stream in (False, True)]))


def compare(url: str, protocol: str, load: str, rounds: int) -> Iterator[Row]:
    output = python("-m", __spec__.name, "--rounds", str(rounds), "--measure", url, protocol, load)
    for mode, figures in zip(("plain", "streamed"), json.loads(output), strict=True):
        ours, title = figures.pop("Backtrail"), f"CPU added to {LOADS[load].title} {protocol} call, {mode}"
        for peer, theirs in figures.items():
            yield versus(title, ours, peer, theirs, "ms", 2 if peer == "vcrpy" else 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="pairs of batches for each figure")
    parser.add_argument("--protocol", choices=PROTOCOLS, action="append")
    parser.add_argument("--load", choices=LOADS, default="usual")
    parser.add_argument("--measure", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        measure(*arguments.measure, arguments.rounds)
        return

    from tests.support.model_server import ModelServer, Response, Say
    from tests.support.protocols import by_path

    chars = LOADS[arguments.load].reply_chars
    reply = Say((chinese if arguments.load == "chinese" else prose)(random.Random(0), 3 * chars)[:chars])
    server = ModelServer()
    server.render = by_path
    server.answer = lambda request: (
        server.requests.clear() or (Response(b"") if "traces" in request.path else reply)
    )
    for protocol in arguments.protocol or PROTOCOLS:
        report(*compare(server.url, protocol, arguments.load, arguments.rounds))
    server.stop()


if __name__ == "__main__":
    main()
