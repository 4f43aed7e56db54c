"""Runs a plan on a backend, forward and backward: where, how precisely, and in how much memory."""
