"""Names and files: helpers that need only the standard library, for every layer."""
