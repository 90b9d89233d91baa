"""Running a script as `python script.py` would, inside a worker."""

import io
import runpy
import sys
import traceback
from contextlib import redirect_stderr, redirect_stdout

from jitconform.diagnosis.confirmation import ScriptRun


def run_script(script):
    sys.argv, code = [str(script)], 0
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            code = int(stop.code)
        except Exception:
            code = 1
            traceback.print_exc()
    return ScriptRun(code, stdout.getvalue(), stderr.getvalue())
