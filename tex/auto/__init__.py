"""Automatic schedules, written with the public primitives alone."""
