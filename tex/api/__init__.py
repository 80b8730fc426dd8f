"""Functions, kernels, and the calls that make them."""
