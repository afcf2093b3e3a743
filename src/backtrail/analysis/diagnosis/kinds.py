"""The kinds of finding that the bundled detectors report."""

KINDS = {
    "crash": "The run ended with an exception, a bad exit code or a dead process.",
    "failed_check": "An evaluation scored the run as a failure.",
    "loop": "The same call, or the same round of calls, came back three times with no progress.",
    "turn_limit": "The agent was stopped at its limit of turns.",
    "tool_error": "A tool raised, or its result reports a failure.",
    "model_error": "A model call failed.",
    "ignored_error": "The agent spoke of success after a call that failed.",
    "dead_end": "The calls that a request depended on failed, and the agent went no further.",
    "empty_result": "The agent answered from an empty result.",
    "cut_result": "The agent answered from a result that was cut short.",
    "unknown_tool": "The model asked for a tool that it was not offered.",
    "bad_arguments": "A call's arguments break the tool's schema.",
    "malformed_output": "The model's output cannot be parsed, or is empty.",
    "truncated_output": "The model's output was cut off.",
    "garbled_value": "A value was copied wrongly from what the agent saw.",
    "invented_value": "A value in an argument or an answer is in nothing that the agent saw.",
    "wrong_figure": "The model stated a figure that a tool or plain arithmetic proves wrong.",
    "no_lookup": "The agent answered with figures, and used none of its tools.",
    "unmade_action": "The agent announced or claimed an action, and made no call.",
    "unapproved_change": "The agent made a change on other terms than the user had agreed to.",
    "repeated_write": "The agent sent, booked or paid the same thing twice.",
    "context_growth": "The prompt grew steeply.",
    "context_near_limit": "A prompt nearly filled the model's context window.",
    "history_dropped": "Earlier messages were left out of a later prompt.",
    "cache_broken": "A changed prefix made the prompt cache useless.",
    "heavy_tokens": "The run used more tokens than its budget.",
    "many_turns": "The run made more model calls than its budget.",
    "slow_call": "A model call took longer than its budget.",
    "budget_exceeded": "The run broke a `Budget`.",
    "retries": "A call was tried more than once.",
    "retry_storm": "Calls were retried many times over.",
    "circuit_open": "A circuit breaker opened.",
    "fallback": "A fallback's estimate stood in for a result.",
    "waiting": "Much of the run's time went on failed attempts and backoff.",
    "detector_failed": "A detector raised, so its findings are missing.",
}

LENGTH_KINDS = frozenset({"heavy_tokens", "many_turns", "slow_call", "turn_limit", "context_growth"})
"""Findings that say only that a run was long."""
FORMAT_KINDS = frozenset({"unknown_tool", "bad_arguments", "malformed_output", "truncated_output"})
"""Output or a call that cannot be parsed or carried out as it is written."""
ENDING_KINDS = frozenset({"crash", "turn_limit", "budget_exceeded", "failed_check"})
"""How a run ended, which is seldom the first thing that went wrong."""
GAP_KINDS = frozenset({"tool_error", "ignored_error", "dead_end", "empty_result", "cut_result", "fallback"})
"""What leaves a model without facts."""
POLICY_KINDS = frozenset({"fallback", "waiting", "circuit_open", "retry_storm"})
WRONG_VALUE_KINDS = frozenset({"garbled_value", "invented_value", "no_lookup", "wrong_figure"})
