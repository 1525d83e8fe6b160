"""Steps, negotiation latency, and who costs the time. docs/measurements.md has the method."""
