"""The Gram operator, through which every method reaches a kernel."""
