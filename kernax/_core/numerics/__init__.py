"""Small numerical routines that several packages share."""
