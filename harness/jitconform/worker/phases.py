"""The phase that a worker was in when it died or was stopped. It records that in files, which its parent reads."""

import ctypes
import faulthandler
import os
import signal
from pathlib import Path
from time import monotonic, sleep

from jitconform.model.run import Phase
from jitconform.worker.output import without_own_frames

_STACK_SIGNAL = signal.SIGUSR2
_NATIVE, _END = "Native stack:\n", "End of the native stack\n"
_RUNNING = "3xla15LocalExecutable"
"""As C++ mangles `xla::LocalExecutable`, whose methods run what TensorFlow has compiled."""


class PhaseRecorder:
    """Runs in the worker, and writes down each phase as it starts and the stacks when `locate` asks for them."""

    def __init__(self, folder: Path) -> None:
        self._phase, self._stacks = (os.open(folder / name, os.O_WRONLY | os.O_CREAT) for name in ("phase", "stacks"))
        self._pid = os.getpid()
        # The handler is installed through C, since Python runs its own handlers only after compiled code has returned.
        self._libc, self._handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)(self._write_native_stack)
        self._libc.signal(_STACK_SIGNAL, self._handler)
        faulthandler.register(_STACK_SIGNAL, self._stacks, all_threads=False, chain=True)

    def enter(self, phase: Phase | None) -> None:
        if os.getpid() == self._pid:
            os.pwrite(self._phase, (phase or "").ljust(16).encode(), 0)

    def _write_native_stack(self, _: int) -> None:
        frames = (ctypes.c_void_p * 256)()
        os.write(self._stacks, _NATIVE.encode())
        self._libc.backtrace_symbols_fd(frames, self._libc.backtrace(frames, len(frames)), self._stacks)
        os.write(self._stacks, _END.encode())


def last_phase(folder: Path) -> Phase | None:
    name = _text(folder / "phase").strip()
    return Phase(name) if name else None


def locate(pid: int, folder: Path, patience: float) -> tuple[Phase | None, str]:
    """The phase and the Python stack of a running worker, which gets `patience` seconds to write its stacks."""
    os.kill(pid, _STACK_SIGNAL)
    deadline = monotonic() + patience
    while _END not in (stacks := _text(folder / "stacks")) and monotonic() < deadline:
        sleep(0.01)
    python, _, native = stacks.partition(_NATIVE)
    # TensorFlow compiles and runs in one call, so only the native stack tells the two apart.
    phase = last_phase(folder)
    return Phase.RUN if phase is Phase.COMPILE and _RUNNING in native else phase, without_own_frames(python)


def _text(file: Path) -> str:
    """Return the file's text, or "" if the worker ended before it made the file."""
    return file.read_text(errors="replace") if file.exists() else ""
