"""Each Python process of the tests runs this first. Walking through torch's objects took a quarter of their time."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
