"""Timeouts, retries, breakers, fallbacks, budgets and injected faults. Each decision is an event."""
