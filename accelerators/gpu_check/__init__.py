"""Checks and times the main jobs on a card. It needs only JAX, NumPy and SciPy."""

from accelerators.gpu_check import bandits, lloyd, products, svm

JOBS = {
    job.name: job
    for job in (
        products.PRODUCT,
        bandits.UCB1,
        lloyd.LLOYD,
        svm.GRID,
        svm.SVC,
        products.RIDGE,
        bandits.THOMPSON,
    )
}
