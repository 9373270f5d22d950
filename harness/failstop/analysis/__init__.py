"""Pure functions of records and results. They do no I/O, so a stored record can be judged again."""
