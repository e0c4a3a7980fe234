"""Cases, their stored records, and the store."""
