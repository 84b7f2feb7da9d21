"""Measures `--heap` beside heaptrack and jemalloc's profiler: python3 benches/heap.py NPERF [time] [memory]

`time` needs heaptrack on PATH, and a libjemalloc.so.2 that was built with profiling, as Debian's is.
Nothing else should be running.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Dict, List

HERE = Path(__file__).resolve().parent
NPERF = str(Path(sys.argv[1]).resolve())
ROUNDS = 9
TRANSACTIONS = "1500000"
JEMALLOC = ["env", "LD_PRELOAD=libjemalloc.so.2"]
RECORD = [NPERF, "record", "-q", "-F", "99", "-o", "out.data"]


def seconds(command: List[str], folder: Path) -> float:
    """What the program says that its work took."""
    lines = subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.DEVNULL).splitlines()
    return next(float(line.split()[1]) for line in lines if line.startswith("took "))


def speed(program: str, folder: Path) -> None:
    launchers = {
        "alone": [],
        "nperf record": [*RECORD, "--"],
        "nperf record --heap": [*RECORD, "--heap", "--"],
        "heaptrack": ["heaptrack"],
        "on jemalloc": JEMALLOC,
        "on jemalloc, with its profiler": [*JEMALLOC, "MALLOC_CONF=prof:true,prof_final:true"],
        "on jemalloc, nperf record --heap": [*JEMALLOC, *RECORD, "--heap", "--"],
    }
    times: Dict[str, List[float]] = {name: [] for name in launchers}
    for round_number in range(ROUNDS):
        for name, launcher in launchers.items():
            if name != "heaptrack" or round_number == 0:
                times[name].append(seconds([*launcher, program, TRANSACTIONS], folder))
    for name, own in times.items():
        base = times["on jemalloc" if name.startswith("on jemalloc") else "alone"]
        ratio = statistics.median(mine / theirs for mine, theirs in zip(own, base))
        print(f"{name}: {statistics.median(own):.3f} s, {ratio:.3f} of the time without a profiler")


def memory(program: str, folder: Path) -> None:
    recorder = subprocess.Popen([*RECORD, "--heap", "--", program, str(10**12)], cwd=folder)
    for count in range(1, 5):
        time.sleep(15)
        status = dict(line.split(":", 1) for line in Path(f"/proc/{recorder.pid}/status").read_text().splitlines())
        print(f"after {15 * count} s: {status['RssAnon'].strip()} of its own, {status['RssShmem'].strip()} shared")
    recorder.terminate()
    recorder.wait()


with tempfile.TemporaryDirectory() as scratch:
    built = str(Path(scratch) / "mempool")
    subprocess.run(["g++", "-O2", "-g", HERE / "mempool.cpp", "-o", built], check=True)
    for word, measure in {"time": speed, "memory": memory}.items():
        if word in sys.argv[2:] or not sys.argv[2:]:
            measure(built, Path(scratch))
