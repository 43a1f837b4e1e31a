"""How rows become distances."""
