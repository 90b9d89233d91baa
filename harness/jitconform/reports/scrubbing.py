"""Taking out of a message what belongs to one machine or one process, so that it can be shared and compared."""

import os
import re
import sys
from functools import cache

_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        # A crash's last words may include what TensorFlow and absl say once in every process.
        (r"\n(WARNING: All log messages before |[IW]\d{4} [\d:.]+ +\d+ |[\d-]{10} [\d:.]+: [IW] ).*", ""),
        # The time and thread that start any other line of their logs.
        (r"(?m)^([EF])\d{4} [\d:.]+ +\d+ ", r"\1 "),
        (r"(?m)^\d{4}-\d\d-\d\d [\d:.]+: ", ""),
        # An absolute path keeps its last part. TensorFlow's /job:localhost/device:CPU:0 is not one.
        (r"(?:file://|(?<![\w/:.)\]}*~-])~?)(?:/[\w.+@~-]+)+/(?=[\w.+@~-])", ""),
        (r"\b0x[0-9a-f]{9,16}\b", "0x..."),
        # TensorFlow numbers the variables of a process, and AutoGraph names its files by chance.
        (r"(?<=Variable/)\d+", "N"),
        (r"__autograph_generated_file\w+", "__autograph_generated_file"),
    )
]
_TRACED_FUNCTION = re.compile(r"\b(?:__inference|__forward|__backward|cond|while|switch_case|map_while)_[\w<>]+")
"""TensorFlow numbers these too, in the order in which the process traced them."""


@cache
def scrubbed(text: str) -> str:
    # These may have spaces in them, which would end a path for the pattern.
    for folder in (sys.prefix, os.getcwd(), os.path.expanduser("~")):
        if " " in folder:
            text = text.replace(f"{folder}/", "/folder/")
    for pattern, replacement in _RULES:
        text = pattern.sub(replacement, text)
    text = _TRACED_FUNCTION.sub(lambda name: re.sub(r"_\d+", "_N", name[0]), text)
    return text.encode(errors="replace").decode()
