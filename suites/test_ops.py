"""Every op of the catalogue, compiled alone, against NumPy at higher precision."""

import pytest

import jitconform as jc

# Casts between all pairs of dtypes do this on purpose.
pytestmark = pytest.mark.filterwarnings("ignore:Casting complex values to real")

ops = jc.catalogue()
