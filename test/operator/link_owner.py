"""Opens a device, forks a child that outlives it, says "ready", and waits to be killed.

Usage: link_owner.py LIBRARY SPEC. The child ends when standard input does.
"""

import ctypes
import os
import signal
import sys

library = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
library.rdmadev_error.restype = ctypes.c_char_p
words = b"owner --no-huge -m 256 --no-pci --no-shconf --no-telemetry --log-level=*:error".split()
assert library.rte_eal_init(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)) >= 0
device = ctypes.c_void_p()
assert library.rdmadev_open(sys.argv[2].encode(), ctypes.byref(device)) == 0, (
    library.rdmadev_error())
if "fd=" in sys.argv[2]:
    os.close(int(sys.argv[2].partition("fd=")[2]))
if os.fork() == 0:
    print("ready", flush=True)
    sys.stdin.read()
    os._exit(0)
signal.pause()
