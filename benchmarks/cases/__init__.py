"""One module of benchmarks for each family. They are found by import."""
