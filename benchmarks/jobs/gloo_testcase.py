"""The work of gloo.py under PyTorch's own harness. Prints the seconds for each of ARGV[1] tests, after its imports."""

import sys
import time
import unittest

import gloo
from torch.testing._internal.common_distributed import MultiProcessTestCase


class Sum(MultiProcessTestCase):
    world_size = 2

    def setUp(self):
        super().setUp()
        self._spawn_processes()

    def test_sum(self):
        gloo.work(self.rank, init_method=f"file://{self.file_name}")


if __name__ == "__main__":
    count, started = int(sys.argv[1]), time.monotonic()
    assert unittest.TextTestRunner().run(unittest.TestSuite(Sum("test_sum") for _ in range(count))).wasSuccessful()
    print((time.monotonic() - started) / count)
