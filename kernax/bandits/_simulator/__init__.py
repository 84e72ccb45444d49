"""The simulator, which plays a policy against an environment."""
