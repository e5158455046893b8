"""Quality metrics, their thresholds, the QC status of each scan, and the group table."""
