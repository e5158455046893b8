"""Running a dataset: scan and subject tasks, the process pool and failure records."""
