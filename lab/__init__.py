"""The fault lab: incidents with a known cause, by seed. docs/accuracy.md has the method."""
