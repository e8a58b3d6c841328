"""Import paths that programs written for the original Sequoia use."""
