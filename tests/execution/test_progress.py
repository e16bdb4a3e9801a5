import pytest

from study.execution import progress


@pytest.fixture
def clock(monkeypatch):
    now = [100.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize("terminal", [False, True])
def test_the_time_left_follows_from_the_pace_since_work_began(clock, capsys, monkeypatch, terminal):
    for name, value in {"TTY_COMPATIBLE": str(int(terminal)), "TERM": "xterm", "COLUMNS": "100"}.items():
        monkeypatch.setenv(name, value)
    with progress.ProgressBar("[quick]", 400) as bar:
        clock[0] += 20  # the workers start
        bar.show(0)
        clock[0] += 60
        bar.show(100)
    out, err = capsys.readouterr()
    assert out == ""
    if terminal:
        assert all(part in err for part in ("[quick]", "━", "25%", "0:03:00 left"))
    else:
        assert err == "[quick]: 25% 0:03:00 left\n"


def test_no_time_left_is_given_while_something_is_stuck(clock, capsys):
    with progress.ProgressBar("[quick]", 400) as bar:
        clock[0] += 60
        bar.show(100, remark="mine", stuck=True)
    assert capsys.readouterr().err == "[quick]: 25% mine\n"
