"""What `explain` trains."""
