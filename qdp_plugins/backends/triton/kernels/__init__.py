"""The Triton kernels, one file per family. A complex number is a pair of reals, re then im."""
