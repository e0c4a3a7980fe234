"""What the Snakefile and its rules use."""
