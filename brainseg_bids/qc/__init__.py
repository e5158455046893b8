"""The quality metrics of one scan."""
