"""What scripts use of perf's module of this name, other than to decode the fields of tracepoints."""

from collections import defaultdict
from typing import Any, DefaultDict

TASK_STATES = {0: "R", 1: "S", 2: "D", 64: "DEAD"}


def autodict() -> DefaultDict[Any, Any]:
    """A dictionary in which a missing key gives another such dictionary."""
    return defaultdict(autodict)


def taskState(state: int) -> str:
    return TASK_STATES.get(state, "Unknown")
