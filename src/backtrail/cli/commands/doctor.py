import sys

import click

from backtrail.cli.common import json_option, print_json


@click.command("doctor")
@json_option
def command(as_json: bool) -> None:
    """Check the installed libraries, and say where data lives.

    Run it with the Python that runs your agent. Exits 1 if a library cannot be hooked, or if the data
    folder cannot be written.
    """
    from backtrail.capture.checkup import check_up
    from backtrail.settings import load_settings

    checkup = check_up(load_settings())
    if as_json:
        print_json(checkup)
    else:
        from backtrail.terminal.doctor import print_checkup

        print_checkup(checkup)
    sys.exit(1 if checkup.problems else 0)
