"""The system (K + ridge·W⁻¹)α = y, which ridge regression and Gaussian processes share."""
