"""Stencils, pooling and tables of pairs: each thread computes a column of results.

What the results of a column have in common is loaded or computed once. Producers are computed with
their halos, in each thread's registers or else for a whole block in shared memory.
"""
