"""One reader for each published format. Each takes a file or the folder that holds it."""
