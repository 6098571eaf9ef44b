from benchmarks.watchfulness import false_alarms, shielded_pendulum, steps_to_report


def test_a_doubled_mass_is_reported_and_an_unchanged_one_is_not():
    env = shielded_pendulum(seed=0)
    assert false_alarms(env, 3000, seed=1) == 0
    assert env.totals["interventions"] > 0
    assert max(steps_to_report(env, 2.0, trial) for trial in range(20)) <= 3
