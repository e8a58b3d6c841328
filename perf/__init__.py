"""Speed and memory measurements. Run them on a quiet machine, as `python -m perf.NAME`."""
