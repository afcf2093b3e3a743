"""`backtrail demo`: the real commands, run one after another on the bundled examples."""
