"""Training on the CPU: runs of layers as one autograd node, on kernels that Numba compiles.

Small networks spend their time between the matrix products, in stock kernels that are slow for few
channels and tiny maps, and in autograd's work for each of them.
"""
