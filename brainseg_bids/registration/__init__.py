"""Rigid and nonlinear registration, templates and transforms."""

# Template-space maps of different versions are not comparable. A sidecar without one is version 1.
REGISTRATION_VERSION = 2
