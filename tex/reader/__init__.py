"""Reads the text of loop IR."""
