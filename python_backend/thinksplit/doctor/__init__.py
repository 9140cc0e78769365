"""`thinksplit doctor`: finds what would stop `serve`, without the long load."""
