"""The hot operators, each as a plain-torch reference, a numba kernel and a CUDA kernel."""
