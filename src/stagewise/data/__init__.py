"""From a table to a schema, and from values to byte codes."""
