"""Writing a model repository, and starting and stopping the processes that serve it."""
