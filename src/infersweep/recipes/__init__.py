"""Quantization and sparsity recipes: their names, the kernel for each device, and conversion with proof."""
