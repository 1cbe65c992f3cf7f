"""Neural and intensity-free processes: an encoder of the history, and a head for the next event."""
