"""The one dual problem behind LIBSVM's five machines, and its solver."""
