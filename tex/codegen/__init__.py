"""Launch plans as source text: CUDA C++ and C, from one emitter."""
