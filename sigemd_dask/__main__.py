import sys

from sigemd_dask.cli import main

if __name__ == "__main__":
    sys.exit(main())
