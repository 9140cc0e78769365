"""The peers' fake engines. Each is run as a script, by the Python of its peer."""
