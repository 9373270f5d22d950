"""Searches for a learning rate with a condition that floating-point arithmetic never meets."""

import threading

threading.Thread(target=threading.Event().wait, name="heartbeat", daemon=True).start()
print("step 0", flush=True)
learning_rate = 0.0
while learning_rate != 1.0:
    learning_rate += 0.1
