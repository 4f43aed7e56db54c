"""Pure functions that rewrite a program, or its layers, into a simpler one with the same results."""
