"""A Diagnosis for people: the command line and its reports. Computes nothing. Not a public API."""
