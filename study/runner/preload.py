"""What the nursery imports once for all its workers."""

import atexit
import gc
import os

import study.runner.pool  # noqa: F401

gc.freeze()  # a worker's collections would touch, and so copy, every page that it shares
# The nursery has nothing to save, and unloading torch would keep it alive for a second after the command.
atexit.register(os._exit, 0)
