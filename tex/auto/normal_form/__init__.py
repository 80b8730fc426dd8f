"""Brings a program to a form in which its spellings meet, before any kernel is chosen."""
