"""Where a child was when it died or was stopped. It leaves the answer in files, which cost its parent no attention."""

import ctypes
import faulthandler
import os
import signal
from pathlib import Path
from time import monotonic, sleep

from jitconform.model.run import Phase
from jitconform.worker.output import without_own_frames

STACK_SIGNAL = signal.SIGUSR2
_NATIVE, _END = "Native stack:\n", "End of the native stack\n"
_RUNNING = "3xla15LocalExecutable"
"""As C++ mangles `xla::LocalExecutable`, whose methods run what TensorFlow has compiled."""


class Trail:
    """The child's side."""

    def __init__(self, folder: Path) -> None:
        self._phase, self._stacks = (os.open(folder / name, os.O_WRONLY | os.O_CREAT) for name in ("phase", "stacks"))
        # The handler is a C function, since Python runs its own only once compiled code has returned.
        self._libc, self._handler = ctypes.CDLL(None), ctypes.CFUNCTYPE(None, ctypes.c_int)(self._write_native_stack)
        self._libc.signal(STACK_SIGNAL, self._handler)
        faulthandler.register(STACK_SIGNAL, self._stacks, all_threads=False, chain=True)

    def enter(self, phase: Phase | None) -> None:
        os.pwrite(self._phase, (phase or "").ljust(16).encode(), 0)

    def _write_native_stack(self, _: int) -> None:
        frames = (ctypes.c_void_p * 256)()
        os.write(self._stacks, _NATIVE.encode())
        self._libc.backtrace_symbols_fd(frames, self._libc.backtrace(frames, len(frames)), self._stacks)
        os.write(self._stacks, _END.encode())


def last_phase(folder: Path) -> Phase | None:
    name = (folder / "phase").read_text().strip()
    return Phase(name) if name else None


def of_hang(folder: Path, patience: float) -> tuple[Phase | None, str]:
    """The phase and the Python stack of a child that has been sent `STACK_SIGNAL`."""
    deadline = monotonic() + patience
    while _END not in (stacks := (folder / "stacks").read_text(errors="replace")) and monotonic() < deadline:
        sleep(0.01)
    python, _, native = stacks.partition(_NATIVE)
    # TensorFlow compiles and runs in one call, so only the native stack tells the two apart.
    phase = last_phase(folder)
    return Phase.RUN if phase is Phase.COMPILE and _RUNNING in native else phase, without_own_frames(python)
