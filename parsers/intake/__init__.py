"""From paths to bytes: folders, archives, encodings, and pieces that can be parsed apart."""
