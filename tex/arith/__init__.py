"""Index arithmetic: canonical forms, ranges and proofs."""
