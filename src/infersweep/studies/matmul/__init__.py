"""Quantized and sparse matmuls, timed against their unquantized baseline."""
