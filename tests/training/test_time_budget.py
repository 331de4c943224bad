"""`--minutes` on simulated machines, and the clock that leaves out pauses."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
from tiny import log_of, train_tiny

from firstwords.core.clock import RunningClock
from firstwords.core.console import progress
from firstwords.training.schedule import Schedule, TimeBudget
from firstwords.training.settings import TrainSettings
from firstwords.training.step import TrainStep

SECONDS, STEPS = 900, 1000


def simulate(slowness, planned=STEPS, kills=(), steps=STEPS):
    """Return a run's share of its minutes, its rates, and each total that it planned.

    `slowness` gives the factor on a step's time from the share of the minutes that has passed. At
    each share in `kills`, the run goes back to its checkpoint of 40 steps before.
    """
    settings = TrainSettings(steps=planned, batch_size=1, lr=1, warmup_share=0.02)
    schedule, budget, kills = Schedule.of(settings, planned), TimeBudget(SECONDS, print), [*kills]
    times, rates, totals = [0.0], [], [planned]
    while len(rates) < schedule.steps:
        rates.append(schedule.lr(len(rates)))
        times.append(times[-1] + SECONDS / steps * slowness(times[-1] / SECONDS))
        if (total := budget.steps_to_fit(schedule, len(rates), times[-1])) != schedule.steps:
            schedule = schedule.replanned(len(rates), total)
            totals.append(total)
        if kills and times[-1] > kills[0] * SECONDS:
            del kills[0], rates[-40:], times[-40:]
            budget = TimeBudget(SECONDS, print)
    stored = replace(settings, steps=schedule.steps, earlier_plans=schedule.earlier_plans)
    repeated = Schedule.of(stored, stored.steps)
    assert list(map(repeated.lr, range(len(rates)))) == rates
    return times[-1] / SECONDS, np.array(rates), totals


def spell(start, end, factor):
    return lambda share: factor if start <= share < end else 1


def assert_decays(rates):
    decay = rates[rates.argmax() :]
    assert (np.diff(decay) <= 0).all() and np.diff(decay).min() > -0.05
    assert rates[-1] < 0.05 < 0.9 < rates.max()


PROFILES = {
    **{
        f"{factor} times as slow from {start}": spell(start, math.inf, factor)
        for start in (0, 0.1, 0.5, 0.8, 0.95)
        for factor in (0.2, 0.7, 1.3, 2, 6)
    },
    **{f"busy for a third from {start}": spell(start, start + 0.33, 4) for start in (0, 0.3, 0.6)},
    **{
        f"busy half of every {period}": lambda share, p=period: 4 if share % p < p / 2 else 1
        for period in (0.01, 0.07, 0.3)
    },
    "warming up": lambda share: 1 + share,
    "erratic": lambda share: np.random.default_rng(int(share * 1e9)).lognormal(0, 0.7),
    "slow first step": lambda share: 1 if share else 100,
}


@pytest.mark.parametrize("profile", PROFILES)
def test_a_run_ends_on_time_with_its_rate_decayed(profile):
    share, rates, totals = simulate(PROFILES[profile])
    assert share == pytest.approx(1, abs=0.03)
    assert_decays(rates)
    assert len(totals) < 60


@pytest.mark.parametrize("start", [0, 0.02, 0.15, 0.4, 0.6])
@pytest.mark.parametrize("factor", [2, 6, 30])
def test_a_busy_minute_costs_only_its_own_steps(start, factor):
    share, rates, totals = simulate(spell(start, start + 1 / 15, factor))
    assert share == pytest.approx(1, abs=0.02)
    assert 0.88 * STEPS < min(totals) <= max(totals) < 1.01 * STEPS
    undisturbed = simulate(lambda _: 1, len(rates), steps=len(rates))[1]
    assert np.abs(rates - undisturbed)[25:].max() < 0.06


@pytest.mark.parametrize(("start", "factor"), [(0, 40), (0, 100), (0.5, 20), (0.7, 50)])
def test_a_machine_that_all_but_stops_still_ends_within_a_few_steps(start, factor):
    share, rates, _ = simulate(spell(start, math.inf, factor))
    assert share == pytest.approx(1, abs=2 * factor / STEPS)
    assert rates[-1] < 0.25 * rates.max()


def test_a_steady_machine_keeps_its_first_plan():
    rng = np.random.default_rng(0)
    assert simulate(lambda _: rng.uniform(0.9, 1.1))[2] == [STEPS]


@pytest.mark.parametrize("planned", [60, 170, 6000])
def test_a_wrong_first_plan_is_corrected(planned):
    share, rates, _ = simulate(lambda _: 1, planned)
    assert share == pytest.approx(1, abs=0.02)
    assert_decays(rates)


@pytest.mark.parametrize("at", [0.2, 0.6, 0.9])
def test_the_rate_decays_even_after_a_step_that_took_all_the_time(at):
    share, rates, _ = simulate(spell(at, at + 0.002, 2 * STEPS))
    assert share < at + 2 + 0.03
    assert_decays(rates)


@pytest.mark.parametrize("factor", [0.5, 1, 3])
@pytest.mark.parametrize("kills", [[0.1], [0.5], [0.3, 0.55, 0.6, 0.85]])
def test_a_resumed_run_ends_on_time(kills, factor):
    share, rates, _ = simulate(spell(0.25, math.inf, factor), kills=kills)
    assert share == pytest.approx(1, abs=0.03)
    assert_decays(rates)


@pytest.fixture
def clocks(monkeypatch):
    """The process's clocks, which move only when a test moves them."""
    now = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "monotonic", lambda: now["wall"])
    monkeypatch.setattr(time, "perf_counter", lambda: now["wall"])
    monkeypatch.setattr(time, "process_time", lambda: now["cpu"])
    monkeypatch.setattr(RunningClock, "_keep_beating", lambda self: None)
    return now


def test_the_clock_counts_work_and_waiting_but_no_pause(clocks):
    with RunningClock() as clock:
        started = clock.now()
        for _ in range(40):  # the beats during a wait for a GPU
            clocks["wall"] += 0.05
            clock.now()
        clocks.update(wall=12, cpu=10)  # one long call that holds the GIL
        assert clock.now() - started == pytest.approx(12)
        clocks["wall"] += 3600
        assert clock.now() - started == pytest.approx(12)


@pytest.mark.parametrize("pause", [0, 3600])
def test_a_pause_does_not_change_the_time_left_in_a_log(clocks, capsys, pause):
    with progress("Training", 100) as advance:
        for step in range(1, 61):
            clocks.update(wall=clocks["wall"] + 1 + pause * (step == 10), cpu=step)
            advance(step, "")
    lines = capsys.readouterr().err.splitlines()
    assert lines == ["Training  29/100  0:01:10 left", "Training  59/100  0:00:40 left"]


def test_a_pause_is_not_training_time(corpus, clocks, tmp_path, monkeypatch):
    run = TrainStep.run

    def with_a_pause(self, inputs):
        clocks.update(wall=clocks["wall"] + 1 + 500 * (inputs.step == 4), cpu=clocks["cpu"] + 1)
        return run(self, inputs)

    monkeypatch.setattr(TrainStep, "run", with_a_pause)
    monkeypatch.setattr(time, "thread_time", time.process_time)
    result = train_tiny(corpus, tmp_path, minutes=0.5)
    assert (result.steps, result.train_seconds) == (30, 30)
    assert log_of(tmp_path)[-1]["lr"] < 0.05 * 3e-3
