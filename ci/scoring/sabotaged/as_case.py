from programs import FRAMEWORK, X, function

import jitconform as jc

checked = jc.case(**{FRAMEWORK: function}, args=(X,))
