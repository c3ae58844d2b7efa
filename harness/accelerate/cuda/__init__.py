"""Training on a GPU: Triton's depthwise kernels, compiled blocks, and a pass as one CUDA graph."""
