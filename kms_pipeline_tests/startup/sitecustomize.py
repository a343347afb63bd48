"""Runs first in each Python process that a test starts, since its folder is on PYTHONPATH.

Most of those live for seconds, and would spend a quarter of them on searching their imports for garbage.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
