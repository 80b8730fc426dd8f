"""The suite: each `Group` that a module of this folder defines."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence

from benchmarks.workload import Group, Workload

GROUPS = {
    group.name: group.workloads
    for module in pkgutil.iter_modules(__path__, f"{__name__}.")
    for group in vars(importlib.import_module(module.name)).values()
    if isinstance(group, Group)
}
WORKLOADS = {workload.name: workload for group in GROUPS.values() for workload in group}
# Programs without attention or large products.
ORDINARY_GROUPS = (
    "ordinary",
    "images",
    "language",
    "science",
    "assorted",
    "further",
    "third",
    "fourth",
)


def select(names: Sequence[str]) -> list[Workload]:
    """The named workloads and groups, each workload once; the whole suite for no names."""
    choices = GROUPS | {name: [workload] for name, workload in WORKLOADS.items()}
    for name in names:
        if name not in choices:
            raise ValueError(f"no workload or group {name!r}; there are {', '.join(choices)}")
    return list(dict.fromkeys(workload for name in names or GROUPS for workload in choices[name]))
