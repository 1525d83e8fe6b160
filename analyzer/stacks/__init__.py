"""Each stack turns its own messages into facts, and owns its advice."""
