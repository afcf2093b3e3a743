"""Runs a recording again. The rerun is itself recorded, and its verdict is read from that record."""
