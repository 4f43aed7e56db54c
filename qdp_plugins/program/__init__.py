"""A circuit and its measurements as plain data, the same from every framework."""
