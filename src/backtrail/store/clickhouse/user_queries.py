"""Runs a user's SQL, once the server's own parser has shown that it only reads tables."""

import re

from clickhouse_connect.driver.exceptions import ClickHouseError, OperationalError

from backtrail.errors import BacktrailError
from backtrail.store.clickhouse.connection import Connection, reason_of
from backtrail.store.interface import ONLY_SELECT, VIEWS_HINT, Table, storable

# Table functions and `file` reach files and other servers. A setting could lift a limit.
_REACHES_OUT = re.compile(
    r"^ *TableExpression .*\n *Function |^ *Function file\b|^ *Set$", re.MULTILINE | re.IGNORECASE
)


def run_query(db: Connection, sql: str) -> Table:
    # As a subquery, nothing but a SELECT parses, and it can name neither a format nor a file to write.
    wrapped = f"SELECT * FROM (\n{storable(sql).strip().rstrip(';')}\n)\nLIMIT {2**62}"
    with db.explained():
        try:
            tree = db.client.raw_query(f"EXPLAIN AST {wrapped}", fmt="TSVRaw").decode()
            if not tree.startswith("SelectWithUnionQuery") or _REACHES_OUT.search(tree):
                raise BacktrailError(ONLY_SELECT)
            result = db.client.query(wrapped, settings={"readonly": 1})
            # An empty result comes without its columns, unless the query asks for nothing else.
            columns = (
                result.column_names or db.client.query(f"SELECT * FROM ({wrapped}) LIMIT 0").column_names
            )
            return Table(columns, result.result_rows)
        except OperationalError:
            raise
        except ClickHouseError as error:
            if "SYNTAX_ERROR" in str(error) and not re.match(r"\W*(select|with)\b", sql, re.IGNORECASE):
                raise BacktrailError(ONLY_SELECT) from None
            raise BacktrailError(f"The query failed: {reason_of(error)}. {VIEWS_HINT}") from None
