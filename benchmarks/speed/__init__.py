"""The speed suite that `python -m benchmarks` runs. `cases` lists what it times."""
