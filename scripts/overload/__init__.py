"""Shows whether a server stays up under overload, by ratios from one run."""
