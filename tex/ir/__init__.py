"""The intermediate representation: expressions, statements and launch plans."""
