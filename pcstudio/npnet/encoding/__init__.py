"""From shapes to descriptors, with fixed operators: position codes, the pyramid and the two encoders."""
