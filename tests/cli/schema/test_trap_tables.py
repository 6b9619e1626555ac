"""Schema inference gives the correct loss or an error on independently generated tables."""

from trap_tables.cases import generate_case
from trap_tables.outcomes import Outcome, run_case

SEED_COUNT = 300
MAX_WRONG_SUGGESTION_RATE = 0.02
MAX_ERROR_RATE_WITHOUT_TRAP = 0.15


def test_seed_determines_case():
    assert all(generate_case(seed) == generate_case(seed) for seed in range(12))


def test_outcomes_meet_thresholds(ce, tmp_path):
    results = [
        run_case(generate_case(seed), ce.run_command, tmp_path) for seed in range(SEED_COUNT)
    ]
    without_trap = [result for result in results if result.case.trap is None]
    controls = [result for result in results if result.case.is_control]
    checks = (
        ("silently wrong", results, {Outcome.SILENTLY_WRONG}, 0),
        ("internal errors", results, {Outcome.INTERNAL_ERROR}, 0),
        ("failed controls", controls, set(Outcome) - {Outcome.CORRECT}, 0),
        ("wrong suggestions", results, {Outcome.WRONG_SUGGESTION}, MAX_WRONG_SUGGESTION_RATE),
        (
            "failures without a trap",
            without_trap,
            set(Outcome) - {Outcome.CORRECT},
            MAX_ERROR_RATE_WITHOUT_TRAP,
        ),
    )
    violations = []
    for name, population, outcomes, max_rate in checks:
        failures = [str(result) for result in population if result.outcome in outcomes]
        if len(failures) > max_rate * len(population):
            violations += [f"{name}: {len(failures)} of {len(population)}", *failures]
    assert not violations, "\n".join(violations)
