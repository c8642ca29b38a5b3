"""`python -m qtool` is the binary, for an environment whose bin folder is not on the PATH."""

import os
import sys

from qtool import binary

os.execv(binary(), ["qtool", *sys.argv[1:]])
