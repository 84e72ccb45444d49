"""SMO on a working set: the dual problem, its steps, and the primitive `descend`."""
