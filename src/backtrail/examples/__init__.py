"""Four small agents that each go wrong in their own way. Run one under `backtrail run -- python -m ...`."""
