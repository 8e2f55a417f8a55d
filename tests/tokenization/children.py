"""Runs code that may crash, or that changes its process for good, in a forked child."""

import os
import pickle
import resource
import signal
import warnings
from pathlib import Path

_HANG_SECONDS = 60


def in_child(function):
    """What `function` returns or raises, or the signal that ended it. A child that hangs ends by SIGXCPU."""
    reader, writer = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (_HANG_SECONDS, _HANG_SECONDS + 1))
            try:
                outcome = function()
            except BaseException as error:
                outcome = error.with_traceback(None)
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        written = pipe.read()
    status = os.waitpid(child, 0)[1]
    return signal.Signals(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else pickle.loads(written)


def memory(field):
    """One of the Vm lines of Linux's /proc/self/status, in bytes."""
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def cap_memory(extra):
    """Let this process map `extra` bytes more than it has now, since torch alone maps gigabytes."""
    resource.setrlimit(resource.RLIMIT_AS, (memory("VmSize") + extra, resource.RLIM_INFINITY))
