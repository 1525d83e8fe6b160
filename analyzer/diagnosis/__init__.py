"""The verdict and the findings, and their sentences."""
