"""Runs the other three over an input, on threads or a cluster."""
