"""tex: a tensor-expression compiler."""
