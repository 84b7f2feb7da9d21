"""Runs a script that was written for `perf script -s`, on the samples that nperf sends through a pipe.

nperf starts it as `python3 -c THIS_TEXT DESCRIPTOR SCRIPT ARGUMENTS...`, and messages.rs describes what it sends.
It keeps to Python 3.6, which is the python3 of RHEL 8.
"""

import sys

# With -c the working folder comes first, where any json.py would be taken for the real one.
if sys.path[:1] == [""]:
    del sys.path[0]

import linecache
import os
import re
import signal
import traceback
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from json import loads
from types import ModuleType
from typing import Any, BinaryIO, Callable, Dict, List, Optional, Tuple

Dictionary = Dict[str, Any]
Handler = Callable[[Dictionary], object]
# The entries of `callchain` at one address, and what a sample that ends there says of it. A marker has no address.
Place = Tuple[List[Dictionary], Optional[Dictionary]]

NANOSECONDS_IN_A_SECOND = 1_000_000_000
NO_CODE: Dictionary = {"ip": 0, "cpumode": 0, "keys": {}}
# A profile does not hold the event's `perf_event_attr`.
BLANK_ATTRIBUTES = bytes(128)
# The keys of `sample` that perf fills only for recordings of memory accesses and the like, as it has them otherwise.
UNRECORDED: Dictionary = {
    "id": 0,
    "stream_id": 0,
    "addr": 0,
    "phys_addr": 0,
    "weight": 0,
    "transaction": 0,
    "datasrc": 0x5080021,
    "datasrc_decode": "|OP N/A|LVL N/A|SNP N/A|TLB N/A|LCK N/A|BLK  N/A",
}
TRACEPOINT = re.compile(r"(\w+):(?![uk]$)(\w+)(?::[uk])?$")


class SpareModules:
    """Provides the modules that come with perf, unless the script finds others of their names first."""

    def __init__(self, sources: Dict[str, str]) -> None:
        self.sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> Optional[ModuleSpec]:
        loader: Any = self
        return ModuleSpec(name, loader) if name in self.sources else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        exec(compile(self.sources[module.__name__], module.__name__ + ".py", "exec"), vars(module))


def load_script(path: str) -> Dictionary:
    """Runs the script's top level as the main module, and returns its globals."""
    with open(path, "rb") as file:
        source = file.read()
    code = compile(source, path, "exec")
    # A traceback could not read its lines from a pipe again.
    linecache.cache[path] = (len(source), None, decode_source(source).splitlines(keepends=True), path)
    real_path = os.path.realpath(path)
    if os.path.isfile(real_path):
        sys.path.insert(0, os.path.dirname(real_path))

    script = ModuleType("__main__")
    script.__file__ = path
    sys.modules["nperf_runner"] = sys.modules["__main__"]
    sys.modules["__main__"] = script
    exec(code, vars(script))
    if vars(script).get("perf_db_export_mode"):
        sys.exit(f"{path} sets perf_db_export_mode, which nperf does not have; use process_event(event)")
    return vars(script)


def handler_for(event_name: str, script: Dictionary) -> Optional[Handler]:
    """perf hands a tracepoint's fields to a function of its name. A profile holds no such fields."""
    handler: Optional[Handler] = script.get("process_event")
    tracepoint = TRACEPOINT.match(event_name)
    if handler is not None or tracepoint is None:
        return handler
    name = "__".join(tracepoint.groups())
    if name in script:
        sys.exit(f"nperf does not record the fields that {name}() takes; process_event(event) gets each hit's stack")
    unhandled = script.get("trace_unhandled")
    if unhandled is None:
        return None
    takes_sample = unhandled.__code__.co_argcount > 3
    return lambda event: unhandled(name, None, common_fields(event), *([event] if takes_sample else []))


def common_fields(event: Dictionary) -> Dictionary:
    sample = event["sample"]
    return {
        "common_cpu": sample["cpu"],
        "common_s": sample["time"] // NANOSECONDS_IN_A_SECOND,
        "common_ns": sample["time"] % NANOSECONDS_IN_A_SECOND,
        "common_pid": sample["tid"],
        "common_comm": event["comm"],
        "common_callchain": event["callchain"],
    }


def make_event(message: List[Any], places: List[Place]) -> Dictionary:
    """Every dictionary is a new one, since a script may keep or change what it gets."""
    _, event_name, comm, pid, tid, cpu, time, period, stack = message
    callchain = []
    leaf = None
    for number in stack:
        entries, code = places[number]
        leaf = leaf or code
        for shared in entries:
            entry = shared.copy()
            if "sym" in entry:
                entry["sym"] = entry["sym"].copy()
            callchain.append(entry)
    leaf = leaf or NO_CODE
    sample = {
        "pid": pid,
        "tid": tid,
        "cpu": cpu,
        "ip": leaf["ip"],
        "time": time,
        "period": period,
        "cpumode": leaf["cpumode"],
        "values": [(0, 0, 0)],
        **UNRECORDED,
    }
    return {
        "ev_name": event_name,
        "attr": BLANK_ATTRIBUTES,
        "sample": sample,
        "raw_buf": b"",
        "comm": comm,
        "callchain": callchain,
        "brstack": [],
        "brstacksym": [],
        "iregs": "",
        "uregs": "",
        **leaf["keys"],
    }


def feed(script: Dictionary, pipe: BinaryIO) -> None:
    places: List[Place] = []
    for line in pipe:
        if not line.endswith(b"\n"):
            break
        message = loads(line)
        if message[0] == "place":
            places.append((message[1], message[2]))
        elif message[0] == "sample":
            handler = handler_for(message[1], script)
            if handler is not None:
                handler(make_event(message, places))
        else:
            return
    sys.exit("nperf stopped before it had sent all samples")


def run(pipe: BinaryIO) -> None:
    sys.meta_path.append(SpareModules(loads(pipe.readline())))
    script = load_script(sys.argv[0])
    if "trace_begin" in script:
        script["trace_begin"]()
    feed(script, pipe)
    if "trace_end" in script:
        script["trace_end"]()


def main() -> None:
    descriptor = int(sys.argv[1])
    del sys.argv[:2]
    os.set_inheritable(descriptor, False)
    try:
        with open(descriptor, "rb") as pipe:
            run(pipe)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except Exception as error:
        # The traceback begins in the script, and not in this file.
        frames = error.__traceback__
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


main()
