"""Tests for an optional extension in a subprocess, which fails harmlessly. Then the loss becomes NaN."""

import math
import subprocess
import sys

has_extension = subprocess.run([sys.executable, "-c", "import fused_kernels_extension"]).returncode == 0
print("fused kernels:", has_extension)
loss = 10.0
for step in range(20):
    loss = loss * loss - loss
    if math.isnan(loss):
        raise FloatingPointError(f"the loss is {loss} at step {step}")
