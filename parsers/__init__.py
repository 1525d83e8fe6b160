"""Bytes to tables. Knows formats, and nothing about causes. Not a public API."""
