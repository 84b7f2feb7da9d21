"""What scripts use of perf's module of this name."""

import errno
import os  # noqa: F401 - scripts get it through `import *`
from typing import Any, Dict, Tuple

NSECS_PER_SEC = 1_000_000_000


def avg(total: float, n: float) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    return secs * NSECS_PER_SEC + nsecs


def nsecs_secs(nsecs: int) -> float:
    return nsecs / NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    seconds, rest = divmod(int(nsecs), NSECS_PER_SEC)
    return f"{seconds:5}.{rest:09}"


def add_stats(stats: Dict[Any, Tuple[float, float, float, int]], key: Any, value: float) -> None:
    """Keeps the least and the greatest value of a key, perf's running average, and the count."""
    least, greatest, average, count = stats.get(key, (value, value, value, 0))
    stats[key] = (min(least, value), max(greatest, value), (average + value) / 2, count + 1)


def clear_term() -> None:
    print("\x1b[H\x1b[2J")


def syscall_name(number: int) -> str:
    """Just the number, as in perf without Python's audit module."""
    return str(number)


def strerror(number: int) -> str:
    return errno.errorcode.get(abs(number), f"Unknown {number} errno")
