"""What is made from all the studies together: results.csv and the closing summary."""
