"""k-medoids: PAM, FasterPAM, CLARA and CLARANS."""
