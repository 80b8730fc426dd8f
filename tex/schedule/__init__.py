"""How to compute: stages, their axes, and the primitives that change them."""
