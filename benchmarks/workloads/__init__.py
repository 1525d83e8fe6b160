"""Simulated inputs, shaped as real ones are. Each writer returns the rank of the fault that it plants."""
