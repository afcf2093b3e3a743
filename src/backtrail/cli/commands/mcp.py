import click

from backtrail.cli.common import open_workspace
from backtrail.errors import BacktrailError


@click.command("mcp")
def command() -> None:
    """Let a coding assistant read runs, as a read-only MCP server on standard input and output."""
    try:
        from mcp.server import MCPServer  # noqa: F401
    except ImportError:
        raise BacktrailError(
            "This needs version 2 of the MCP package: pip install 'backtrail[mcp]'"
        ) from None
    from backtrail.mcp.server import create_server

    create_server(open_workspace()).run("stdio")
