"""One module for each stage function."""
