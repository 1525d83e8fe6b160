"""Real jobs of the frameworks that people train with, with faults as they arise in user code."""
