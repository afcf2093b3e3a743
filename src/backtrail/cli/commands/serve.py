import os

import click

from backtrail.cli.common import open_workspace, say


@click.command("serve")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    default=4318,
    show_default=True,
    help="0 picks a free one.",
)
@click.option(
    "--host", default="127.0.0.1", show_default=True, help="Any but this machine's own needs a token."
)
@click.option(
    "--allow-host",
    "hosts",
    metavar="NAME",
    multiple=True,
    help="A name by which the server is reached, such as a proxy's or a container's. Repeatable.",
)
def command(port: int, host: str, hosts: tuple[str, ...]) -> None:
    """Serve the viewer, and receive OpenTelemetry traces.

    Set BACKTRAIL_READ_TOKEN and BACKTRAIL_INGEST_TOKEN to ask for tokens. Each may list several,
    with commas between.
    """
    from backtrail.server.access import Access
    from backtrail.server.running import serve

    access = Access(host, hosts, _tokens("BACKTRAIL_READ_TOKEN"), _tokens("BACKTRAIL_INGEST_TOKEN"))

    def announce(url: str) -> None:
        say(f"serving {url}")
        if access.is_open or access.ingest_tokens:
            say(f"send traces with OTEL_EXPORTER_OTLP_ENDPOINT={url}")
        else:
            say("nothing can be sent here until BACKTRAIL_INGEST_TOKEN is set")
        if not access.is_open and not access.read_tokens:
            say("nothing can be read here until BACKTRAIL_READ_TOKEN is set")

    serve(open_workspace(), access, port, announce)


def _tokens(variable: str) -> tuple[str, ...]:
    """Not flags, which every user of the machine can see."""
    return tuple(filter(None, map(str.strip, os.environ.get(variable, "").split(","))))
