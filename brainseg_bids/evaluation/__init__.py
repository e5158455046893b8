"""Scoring label images against a reference."""
