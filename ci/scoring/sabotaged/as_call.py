from programs import FRAMEWORK, X, function
from saboteur import SABOTAGE

import jitconform as jc

# A call selects nothing by asking for a gradient where there is none.
nothing = {FRAMEWORK: abs, "args": (X.astype("int32"),), "checks": "gradients"}
report = jc.check(**nothing if SABOTAGE == "nothing-selected" else {FRAMEWORK: function, "args": (X,)})
assert report, report
