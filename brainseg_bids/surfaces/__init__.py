"""Cortical surfaces from volume fractions: arrays in, arrays out.

Volumes have 1 mm voxels along right-handed axes, so voxel coordinates are also millimeters.
Vertices have shape (vertex, 3), and faces run counterclockwise when seen from outside.
"""

# Stored surfaces of another version are computed again
SURFACES_VERSION = 2
