"""Loop IR written statement by statement, under the names that classic TVM has for it."""

from tex.builder.blocks import IRBuilder, create

__all__ = ["IRBuilder", "create"]
