import logging
import sys

from hepsom.cluster.progress import progress_display
from hepsom.work import Progress

STEPS = [
    [Progress("[qcd]", done, 1000, "jets"), Progress("tw_sm", 0, 5, "events")]
    for done in (0, 400, 1000, 1000)
]


def show_steps():
    with progress_display() as display:
        for step in STEPS:
            display(step)


def test_a_terminal_gets_a_bar_for_each_plan(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    show_steps()
    printed = capsys.readouterr()
    assert not printed.out
    for expected in ("[qcd]", "1000/1000", "tw_sm", "0/5"):
        assert expected in printed.err


def test_a_log_file_gets_few_plain_lines(capsys, caplog):
    with caplog.at_level(logging.INFO, "hepsom"):
        show_steps()
    assert caplog.messages == ["[qcd]: 1,000 of 1,000 jets"]
    assert "\x1b" not in capsys.readouterr().err
