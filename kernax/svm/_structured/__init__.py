"""The structured SVM: structures, one problem record, and five solvers of its dual."""
