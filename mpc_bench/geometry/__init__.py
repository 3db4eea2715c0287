"""From a mesh file to point clouds: reading, cleaning, sampling, hidden point removal and noise.

Nothing here may let the CPU decide a stored value: no fast-math, BLAS product, library transcendental or unstable sort.
"""
