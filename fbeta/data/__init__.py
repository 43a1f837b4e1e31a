"""What users hand over: matrices, tables and labels, and their way to rows of numbers."""
