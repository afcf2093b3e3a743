"""Scores an agent on a set of cases, and turns runs into tests."""
