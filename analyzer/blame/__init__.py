"""What explains what. The root is what nothing explains."""
