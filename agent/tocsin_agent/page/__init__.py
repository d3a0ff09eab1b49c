"""The read-only status page, with metrics and a health check."""
