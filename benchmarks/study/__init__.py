"""How large a batch each optimizer can take. docs/large-batches.md has the method and results."""
