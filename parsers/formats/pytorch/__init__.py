"""What PyTorch's distributed layer and its launcher write."""
