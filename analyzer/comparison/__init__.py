"""A diagnosis beside something else: a good run, a pipeline's policy, or other jobs."""
