"""What the fork server imports once for all its workers, which would each take seconds over it."""

import ctypes
import gc
import os
import signal
from importlib import import_module

from study.execution.forkserver import TETHERED

PR_SET_PDEATHSIG = 1
MODULES = (
    "study.execution.serving",
    # These are otherwise imported at the first gradient and the first probe.
    "torch.fx.experimental.symbolic_shapes",
    "sklearn.svm",
)

if os.environ.pop(TETHERED, None):  # otherwise it would outlive a command that ends during these imports
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
gc.disable()  # it would spend a fifth of the imports' time on finding next to nothing
for name in MODULES:
    import_module(name)
gc.freeze()  # a worker's collections would touch, and so copy, every page that it shares
gc.enable()
