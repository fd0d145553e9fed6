"""Transfer and inspection over HTTP: their formats, their clients and the server. Needs the http extra."""
