"""Plan, gate, run a day, correct. This package alone owns load transactions and locks."""
