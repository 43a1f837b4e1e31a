"""How well a machine will do on new rows: left-out values, bounds, and the threshold."""
