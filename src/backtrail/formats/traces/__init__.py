"""Other tools' traces: OTLP and Langfuse become spans, and spans of any dialect become events.

Each span is translated alone, since the rest of its trace may be yet to come. What only the whole
trace tells is settled on reading, by `assemble.traces`.
"""
