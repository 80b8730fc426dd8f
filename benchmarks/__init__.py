"""Times tex against PyTorch on a GPU. docs/performance.md describes the method."""
