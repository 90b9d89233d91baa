"""Remove from a message what is specific to one machine or process, so that it can be shared and compared."""

import os
import re
import sys
from functools import cache

_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # The output before a crash may include what TensorFlow and absl log once in every process.
        (r"\n(WARNING: All log messages before |[IW]\d{4} [\d:.]+ +\d+ |[\d-]{10} [\d:.]+: [IW] ).*", ""),
        # Their other log lines start with a time and a thread id.
        (r"(?m)^([EF])\d{4} [\d:.]+ +\d+ ", r"\1 "),
        (r"(?m)^\d{4}-\d\d-\d\d [\d:.]+: ", ""),
        # An absolute path keeps its last part. TensorFlow's /job:localhost/device:CPU:0 is not one.
        (r"(?:file://|(?<![\w/:.)\]}*~-])~?)(?:/[\w.+@~-]+)+/(?=[\w.+@~-])", ""),
        (r"\b0x[0-9a-f]{9,16}\b", "0x..."),
        # TensorFlow numbers the variables of a process, and AutoGraph names its files at random.
        (r"(?<=Variable/)\d+", "N"),
        (r"__autograph_generated_file\w+", "__autograph_generated_file"),
    )
]
_TRACED_FUNCTION = re.compile(r"\b(?:__inference|__forward|__backward|cond|while|switch_case|map_while)_[\w<>]+")
"""TensorFlow numbers its traced functions too, in the order in which the process traced them."""


@cache
def scrubbed(text: str) -> str:
    # These folders may contain spaces, at which the pattern for a path would stop.
    for folder in (sys.prefix, os.getcwd(), os.path.expanduser("~")):
        if " " in folder:
            text = text.replace(f"{folder}/", "/folder/")
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    text = _TRACED_FUNCTION.sub(lambda name: re.sub(r"_\d+", "_N", name[0]), text)
    return text.encode(errors="replace").decode()
