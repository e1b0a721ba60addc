"""One thin file per DVC stage: read files, call the library, write files."""
