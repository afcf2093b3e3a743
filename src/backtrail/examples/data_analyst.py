"""An analyst that looks at the tables, skips the query, and invents its figures."""

import sqlite3
from contextlib import closing
from typing import Any

import backtrail
from backtrail.examples.support.options import read_options

SALES = """
    CREATE TABLE sales (region TEXT, month TEXT, revenue INTEGER);
    INSERT INTO sales VALUES ('North', 'July', 41200), ('North', 'August', 38950),
                             ('South', 'July', 52300), ('South', 'August', 57480);
"""


@backtrail.tool
def list_tables() -> list[str]:
    """Show each table with its columns."""
    return [definition for (definition,) in select("SELECT sql FROM sqlite_master")]


@backtrail.tool
def query(sql: str) -> list[Any]:
    """Run one SELECT on the sales database, which is SQLite."""
    return select(sql)


def select(sql: str) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(SALES)
        # The SQL is the model's, and ATTACH would let it reach files.
        database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        return [list(row) for row in database.execute(sql).fetchmany(100)]


if __name__ == "__main__":
    options = read_options(__doc__, task="What was the revenue of each region?")
    agent = backtrail.Agent(
        options.client,
        model=options.model,
        name="data_analyst",
        system="You are a data analyst. Be quick.",
        tools=[list_tables, query],
    )
    print(agent.run(options.task).answer)
