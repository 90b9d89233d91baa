"""Every op of the catalogue, compiled alone, against NumPy at higher precision."""

import jitconform as jc

ops = jc.catalogue()
