"""Several runs in one process, whose captured functions replay as one batched computation."""
