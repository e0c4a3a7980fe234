"""What every study stands on: cases, records, the store, supervised workers, leases and timing."""
