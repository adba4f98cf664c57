"""Speed, memory and accuracy benchmarks. Run each from the repository root as `python -m benchmarks.NAME`."""
