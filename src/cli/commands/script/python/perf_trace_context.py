"""Most scripts import everything from this module, and call nothing.

In perf its functions read raw records, which a profile does not hold, so here they say that.
"""

from typing import NoReturn


def _needs_raw_record(*arguments: object) -> NoReturn:
    raise NotImplementedError("this function of perf_trace_context reads raw records, and nperf keeps none")


common_pc = _needs_raw_record
common_flags = _needs_raw_record
common_lock_depth = _needs_raw_record
perf_sample_insn = _needs_raw_record
perf_sample_srcline = _needs_raw_record
perf_sample_srccode = _needs_raw_record
perf_set_itrace_options = _needs_raw_record
