"""The parts of scripts/check/compare-hbase."""
