"""Compilers, devices, arrays and calls. It sees launch plans, never schedules."""
