"""Real PyTorch jobs under the profiler, with and without slow ranks."""
