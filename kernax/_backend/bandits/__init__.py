"""The primitives of the simulator: loops over time, and over independent runs."""
