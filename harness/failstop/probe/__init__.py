"""Code that runs inside the job: standard library only, Python 3.6 and later.

At start-up it imports only modules that are built in or already loaded, so the job imports what it always did.
"""

from pathlib import Path

DIRECTORY = Path(__file__).parent
STARTUP_DIRECTORY = DIRECTORY / "startup"
