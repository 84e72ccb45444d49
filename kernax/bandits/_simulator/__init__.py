"""The simulator, which plays a policy against an environment.

`simulate` checks its arguments, `loop` steps a block of runs through time, and `round` is one step
of one run: select, step, update. `regret` scores that round, and `results` collects the curves.
"""
