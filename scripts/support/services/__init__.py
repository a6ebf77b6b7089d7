"""Other people's programs, which the scripts fetch, start on loopback and stop."""
