"""From a schedule to loop IR, one pass a file."""
