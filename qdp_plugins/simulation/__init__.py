"""From a program and its numbers to the results of its measurements."""
