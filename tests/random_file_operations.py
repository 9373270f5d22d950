"""Applies seeded random operations to a directory, and logs what the directory contains after each.

Usage: random_file_operations.py SEED LOG_FILE OUTSIDE_DIRECTORY DIRECTORY
"""

import contextlib
import ctypes
import hashlib
import json
import os
import random
import stat
import sys

OPERATION_COUNT = 400
SIZES = (0, 1, 100, 32767, 32768, 32769, 70000)
RWF_APPEND, FALLOC_FL_PUNCH_HOLE_AND_KEEP_SIZE = 0x10, 0x3

libc = ctypes.CDLL(None)  # some builds of Python lack these calls
generator = random.Random()
descriptors = []


def summarize_tree(root):
    summary = {}
    for parent, directory_names, file_names in os.walk(root):
        for path in (os.path.join(parent, name) for name in directory_names + file_names):
            mode, content = os.lstat(path).st_mode, ""
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = hashlib.sha1(file.read()).hexdigest()
            summary[os.path.relpath(path, root)] = [mode, content]
    return summary


def choose_path():
    base = generator.choice([directory, directory, ".", ".", "../output", outside_directory])
    return os.path.join(base, *generator.choices("abc", k=generator.choice([1, 1, 2])))


def choose_descriptor():
    return generator.choice(descriptors or [-1])


def choose_size():
    return generator.choice(SIZES)


def choose_offset_pointer():
    return generator.choice([None, ctypes.byref(ctypes.c_long(choose_size()))])


def create_data():
    return generator.choice([bytes, generator.randbytes, generator.randbytes])(choose_size())


def open_file():
    flags = os.O_RDWR | os.O_CREAT | generator.choice([0, os.O_TRUNC, os.O_APPEND, os.O_EXCL])
    descriptors.append(os.open(choose_path(), flags, 0o644, dir_fd=directory_descriptor))
    if len(descriptors) > 4:
        os.close(descriptors.pop(0))


def link_temporary_file():
    descriptors.append(os.open(".", os.O_TMPFILE | os.O_RDWR, 0o600))
    os.write(descriptors[-1], create_data())
    os.link(f"/proc/self/fd/{descriptors[-1]}", choose_path(), dst_dir_fd=directory_descriptor, follow_symlinks=True)


def splice_from_pipe():
    reader, writer = os.pipe()
    os.write(writer, generator.randbytes(100))
    libc.splice(reader, None, choose_descriptor(), choose_offset_pointer(), ctypes.c_size_t(1 << 20), 0)
    os.close(reader)
    os.close(writer)


def copy_range():
    offsets = choose_offset_pointer(), choose_offset_pointer()
    libc.copy_file_range(choose_descriptor(), offsets[0], choose_descriptor(), offsets[1], ctypes.c_size_t(1 << 16), 0)


def write_vector_with_flags():
    data, offset = create_data(), ctypes.c_long(generator.choice([-1, 5]))
    vector = (ctypes.c_void_p * 2)(ctypes.cast(data, ctypes.c_void_p), len(data))
    libc.pwritev2(choose_descriptor(), vector, 1, offset, generator.choice([0, RWF_APPEND]))


def allocate_range():
    mode = generator.choice([0, FALLOC_FL_PUNCH_HOLE_AND_KEEP_SIZE])
    libc.fallocate(choose_descriptor(), mode, ctypes.c_long(choose_size()), ctypes.c_long(choose_size()))


OPERATIONS = (
    *[open_file] * 3,
    link_temporary_file,
    splice_from_pipe,
    copy_range,
    write_vector_with_flags,
    allocate_range,
    lambda: os.write(choose_descriptor(), create_data()),
    lambda: os.pwrite(choose_descriptor(), create_data(), choose_size()),
    lambda: os.writev(choose_descriptor(), [create_data(), create_data()]),
    lambda: os.sendfile(choose_descriptor(), choose_descriptor(), choose_size(), 1 << 16),
    lambda: os.lseek(choose_descriptor(), choose_size(), os.SEEK_SET),
    lambda: os.ftruncate(choose_descriptor(), choose_size()),
    lambda: os.truncate(choose_path(), choose_size()),
    lambda: os.fchmod(choose_descriptor(), generator.choice([0o600, 0o644, 0o755])),
    lambda: os.utime(choose_path()),
    *[lambda: os.mkdir(choose_path())] * 2,
    lambda: os.rmdir(choose_path(), dir_fd=directory_descriptor),
    *[lambda: os.unlink(choose_path())] * 2,
    *[lambda: os.rename(choose_path(), choose_path())] * 3,
    lambda: os.link(choose_path(), choose_path(), follow_symlinks=False),
    lambda: os.symlink(choose_path(), choose_path()),
)

if __name__ == "__main__":
    seed, log_path, outside_directory, directory = sys.argv[1:]
    generator.seed(seed)
    os.chdir(directory)
    directory_descriptor = os.open(".", os.O_RDONLY)
    summaries = [{}]
    for _ in range(OPERATION_COUNT):
        with contextlib.suppress(OSError):
            generator.choice(OPERATIONS)()
        if (summary := summarize_tree(directory)) != summaries[-1]:
            summaries.append(summary)
    with open(log_path, "w") as log:
        json.dump(summaries, log)
