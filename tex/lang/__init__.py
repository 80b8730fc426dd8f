"""From `.tex` text to programs."""
