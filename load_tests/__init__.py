"""Mixed traffic whose every reply is checked: `python -m load_tests`, and `scripts/soak.py`."""
