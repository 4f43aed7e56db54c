"""Lets JAX differentiate, map and compile a run. Only code that was given a JAX array imports this package."""
