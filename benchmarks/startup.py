"""The whole command on a small file: its first call, which compiles the kernels, and later ones.

python -m benchmarks.startup

Targets: 40 s for the first call, and 4 s after it.
"""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.scenarios import DATA


def main():
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sigemd_dask", "run", DATA / "expression/islam2011_es_mef.h5ad"]
        command += ["--groupby", "condition", "--out", f"{folder}/table.csv", "--overwrite"]
        for call in ("first", "second", "third"):
            start = time.perf_counter()
            subprocess.run(command, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True, capture_output=True)
            print(f"{call} call: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
