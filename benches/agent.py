"""Measures `nperf agent`: python3 benches/agent.py NPERF [cpu] [disk] [rotations] [restarts] [lookup]

`disk` needs Foundry's anvil on PATH. Nothing else should be running.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Iterator, List

HERE = Path(__file__).resolve().parent
NPERF = str(Path(sys.argv[1]).resolve())
FOR_EVER = str(10**9)
NODE = "bench-node"
FILES_IN_A_WEEK = 10_080


@contextmanager
def running(*command: str) -> Iterator[int]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.terminate()
        process.wait()


def build_node(folder: Path) -> str:
    subprocess.run(["gcc", "-O2", "-g", HERE.parent / "tests/fixtures/shares.c", "-o", folder / NODE], check=True)
    return str(folder / NODE)


def agent(folder: Path, *flags: str) -> List[str]:
    return [NPERF, "agent", "-q", "--dir", str(folder / "profiles"), *flags]


def profiles(folder: Path) -> List[Path]:
    return sorted((folder / "profiles").glob("*.data"))


def cpu_seconds(pid: int) -> float:
    return sum(int((task / "schedstat").read_text().split()[0]) for task in Path(f"/proc/{pid}/task").iterdir()) / 1e9


def footprint(pid: int) -> str:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return f"{fields['RssAnon'].strip()} of its own, {len(list(Path(f'/proc/{pid}/fd').iterdir()))} descriptors"


def cpu(folder: Path) -> None:
    with running(build_node(folder), FOR_EVER) as node, running(*agent(folder, "-p", str(node))) as pid:
        time.sleep(5)
        before = cpu_seconds(pid)
        time.sleep(60)
        print(f"one busy thread: {(cpu_seconds(pid) - before) / 60:.3%} of a core")


def disk(folder: Path) -> None:
    with running(*agent(folder, "--name", "anvil")):
        subprocess.run([sys.executable, HERE / "anvil_load.py", "125"], check=True)
    for file in profiles(folder):
        summary = json.loads(subprocess.check_output([NPERF, "report", "--summary", "-i", file]))
        size = file.stat().st_size
        allowed = 100_000 + 3 * summary["samples"]
        print(f"{file.name}: {summary['samples']} samples in {size} bytes, {size / allowed:.2f} of the goal")


def rotations(folder: Path) -> None:
    flags = ["--every", "10ms", "--keep", "10s"]
    with running(build_node(folder), FOR_EVER) as node, running(*agent(folder, "-p", str(node), *flags)) as pid:
        for thousands in range(2, 18, 2):
            time.sleep(20)
            print(f"after {thousands},000 rotations: {footprint(pid)}")


def restarts(folder: Path) -> None:
    node = build_node(folder)
    with running(*agent(folder, "--name", NODE)) as pid:
        for count in range(1, 101):
            subprocess.run([node, "300"], stdout=subprocess.DEVNULL, check=True)
            time.sleep(0.3)
            if count % 20 == 0:
                print(f"after {count} restarts: {footprint(pid)}, {len(profiles(folder))} files")


def lookup(folder: Path) -> None:
    """Five real files stand for the five minutes, and the rest of the week are links to one under older names."""
    with running(build_node(folder), FOR_EVER) as node:
        subprocess.run(agent(folder, "-p", str(node), "--every", "1s", "-F", "5940", "-d", "5"), check=True)
    first = profiles(folder)[0]
    stamp, _, folder_id, _ = first.stem.split("-")
    for age in range(FILES_IN_A_WEEK):
        start = datetime.strptime(stamp[:13], "%Y%m%dT%H%M") - timedelta(minutes=age + 10)
        (first.parent / f"{start:%Y%m%dT%H%M%S}.000Z-60s-{folder_id}-{age}.data").hardlink_to(first)
    began = time.monotonic()
    command = [NPERF, "report", "-q", "-i", str(first.parent), "--time", "-5m"]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    print(f"five minutes' samples out of {len(profiles(folder))} files: {time.monotonic() - began:.3f} s")


for measure in [cpu, disk, rotations, restarts, lookup]:
    if measure.__name__ in sys.argv[2:] or not sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch))
