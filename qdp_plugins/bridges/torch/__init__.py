"""A run as an operation that torch differentiates."""
