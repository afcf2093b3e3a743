"""A package, so that one browser serves all these tests and is gone before any async test starts."""
