"""How a kernel's points and parameters are read and checked."""
