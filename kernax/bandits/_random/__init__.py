"""Random draws that are cheap inside a compiled loop."""
