"""Clean-up that happens even after `kill -9`."""

import subprocess


class Cleanup:
    """A shell command that runs on `run()` or when this process dies, whichever comes first.

    A small shell waits for the end of a pipe, which the kernel closes however this process ends.
    `arguments` reach the command as "$1", "$2" and so on, never as code.
    """

    def __init__(self, command: str, *arguments: object) -> None:
        self._shell = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                f'trap "" HUP INT TERM USR1; read _; {command}',
                "hepsom-cleanup",
                *map(str, arguments),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def run(self, timeout: float = 60) -> bool:
        """Whether the command succeeded in time."""
        assert self._shell.stdin
        self._shell.stdin.close()
        try:
            return self._shell.wait(timeout) == 0
        except subprocess.TimeoutExpired:
            return False
