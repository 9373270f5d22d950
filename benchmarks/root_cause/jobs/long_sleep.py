"""Logs a failed attempt to read its configuration, uses the defaults, and sleeps until a scheduled start."""

import logging
import time
from pathlib import Path

try:
    Path("overrides.toml").read_text()
except OSError:
    logging.warning("using the default configuration", exc_info=True)
print("step 0", flush=True)
time.sleep(3600)
