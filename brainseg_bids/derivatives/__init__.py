"""Stored results: their files, sidecars, provenance and status."""
