"""The parts of scripts/bench-hbase."""
