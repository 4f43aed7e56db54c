"""The CPU's kernels. Each takes a worker's memory, and the place of its record in the table.

A SIMD lane holds one tile, so a kernel reads like scalar code for a single tile. Loops are compiled by Numba. What is
marked `@unrolled` is plain Python that runs while they compile, and leaves straight-line vector code behind.
"""
