"""What is left out together, and what the rows show of that."""
