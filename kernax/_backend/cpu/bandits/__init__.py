"""A CPU's forms of the simulator's primitives."""
