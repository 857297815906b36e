"""A template of `warm_starts`: `template_process.py MODULE IMPORT...`, with its socket as standard input."""

import fcntl
import gc
import importlib
import io
import os
import pickle
import runpy
import socket
import sys


def next_request_in_a_fork(line):
    """Returns only in the forks, once the test has adopted them."""
    while True:
        message, files, _, _ = socket.recv_fds(line, 1 << 17, 16)
        if not message:
            os._exit(0)
        numbers, arguments, folder, is_new_session = pickle.loads(message)
        adopted, adopting = os.pipe()
        heard, telling = os.pipe()
        if not (first_parent := os.fork()):
            if os.fork():
                os._exit(0)
            if is_new_session:
                os.setsid()
            os.write(telling, b"%d" % os.getpid())
            os.read(adopted, 1)
            for file in (adopted, adopting, heard, telling):
                os.close(file)
            return dict(zip(numbers, files, strict=True)), arguments, folder
        os.waitpid(first_parent, 0)
        os.write(adopting, b".")
        for file in (*files, adopted, adopting, telling):
            os.close(file)
        line.send(os.read(heard, 16))
        os.close(heard)


def take_files(files):
    out_of_the_way = {at: fcntl.fcntl(file, fcntl.F_DUPFD, max(files) + 1) for at, file in files.items()}
    for file in files.values():
        os.close(file)
    for at, file in out_of_the_way.items():
        os.dup2(file, at)
        os.close(file)
    # How Python buffers a stream depends on what it was at the start.
    for at, name in enumerate(["stdin", "stdout", "stderr"]):
        old = getattr(sys, name)
        is_unbuffered = at > 0 and old.write_through
        binary = open(at, "wb" if at else "rb", 0 if is_unbuffered else -1, closefd=False)  # noqa: SIM115
        by_line = not is_unbuffered and (at == 2 or binary.isatty())
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", by_line, is_unbuffered)
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)


def main(module, *others):
    for name in (module, *others):
        importlib.import_module(name)
    if not hasattr(sys.modules[module], "__path__"):
        del sys.modules[module]  # it is run again, as __main__
    assert len(os.listdir("/proc/self/task")) == 1, "a process with threads cannot fork"
    gc.freeze()
    line = socket.socket(fileno=0)
    line.send(b"ready")
    files, sys.argv[1:], folder = next_request_in_a_fork(line)
    line.detach()
    take_files(files)
    os.chdir(folder)
    runpy.run_module(module, run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
