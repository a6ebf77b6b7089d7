"""The parts of scripts/fault-test."""
