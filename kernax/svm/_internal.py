"""What other packages may import from this one, beside its public names."""

from kernax.svm._calibration import calibrate_decisions, probabilities
