"""From layers to a plan, and from a plan to the schedule that the compiled backends read. No numbers are needed."""
