"""Stages that users write as loop IR: `te.extern` and `tir.ir_builder`."""
