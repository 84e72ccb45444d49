"""What every other package stands on: records, checks, distances, blocking and progress."""
