"""What to compute: tensors, operations and whole programs."""
