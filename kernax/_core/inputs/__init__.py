"""Reading and checking what a user passes."""
