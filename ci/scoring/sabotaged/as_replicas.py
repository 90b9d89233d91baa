import os

from saboteur import SABOTAGE

import jitconform as jc
from jitconform import backends

backends.prepare(os.environ["FRAMEWORK"])

from programs import FRAMEWORK, X, function  # noqa: E402  The devices must be made before any op runs.

# Replicas select nothing with a function that returns nothing.
chosen = (lambda x: ()) if SABOTAGE == "nothing-selected" else function
jc.assert_replicas_conform(jc.DeviceAssignment(["cpu:0", "cpu:1"]), **{FRAMEWORK: chosen}, args=(X,), sharded=0)
