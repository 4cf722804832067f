import os
import sys

# The commands run the importers in this environment, which has their packages.
os.environ["TILEWRIGHT_PYTHON"] = sys.executable
os.environ["JAX_PLATFORMS"] = "cpu"
