"""Many machines and one server: each ships what it records, and a laptop pulls a run back."""
