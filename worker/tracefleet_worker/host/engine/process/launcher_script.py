"""The launcher for what dash cannot start; see `launcher`. It is run, and never imported."""

import marshal
import os
import signal
import sys


def main() -> None:
    (executable, argv, env), rights = marshal.load(sys.stdin.buffer)
    if rights:
        os.setgroups(rights["extra_groups"])
        os.setgid(rights["group"])
        os.setuid(rights["user"])
    if os.fork():
        os._exit(0)
    os.setsid()
    # Python ignores these, and exec would pass that on.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    line = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.write(line, b"%d\n" % os.getpid())
    if os.read(line, 1):
        try:
            os.execve(executable, argv, env)
        except OSError as error:
            os.write(line, b"%d\n" % (error.errno or 0))
    os._exit(127)


if __name__ == "__main__":
    main()
