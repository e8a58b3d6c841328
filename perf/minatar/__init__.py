"""Our MinAtar games against the MinAtar package, which is only ever played."""
