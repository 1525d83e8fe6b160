"""The one layer that turns bytes into records: encodings, prefixes, wraps, torn and glued lines."""
