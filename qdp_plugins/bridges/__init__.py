"""Lets torch, JAX and autograd differentiate a run."""
