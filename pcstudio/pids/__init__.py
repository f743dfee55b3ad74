"""PIDS: kernel-point networks."""
