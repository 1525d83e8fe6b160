"""PyTorch's evidence of who waits in which collective, as the Standoff that Horovod's warnings also give."""
