"""The experiments of the paper on incremental model transfer. See docs/transfer.md."""
