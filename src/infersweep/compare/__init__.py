"""What changed between two runs, and over many."""
