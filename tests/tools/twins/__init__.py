"""The parts of test_twins.py."""
