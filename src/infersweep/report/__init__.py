"""What is made from all the studies together: results.csv, the summary and report.html."""
