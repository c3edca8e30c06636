"""What a process costs, as the kernel counts it, and the cores that the benchmark uses."""

import ctypes
import os
import time

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]


def pinned(core):
    return ["taskset", "--cpu-list", str(core)]


def cpu_seconds(pid):
    """User and system time of all threads. /proc counts in 10 ms ticks, too coarse for an idle process."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)
