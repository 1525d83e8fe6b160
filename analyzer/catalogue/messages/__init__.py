"""One file of known messages for each program or subject."""
