"""A differential fuzzer: every schedule is refused, or gives what the reference gives."""
