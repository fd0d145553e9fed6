"""Faults to plant. `old` must occur exactly once in its file, and `test` must fail once it is `new`."""

from typing import NamedTuple


class Mutation(NamedTuple):
    file: str  # under src/wsr_mq
    old: str
    new: str
    test: str  # under tests


MUTATIONS = {
    "count-not-stored-before-handler": Mutation(
        "_store/sql.py",
        "deliveries = deliveries + 1",
        "deliveries = deliveries",
        "scenarios/test_crashes.py::test_a_poison_message_runs_to_its_limit_and_takes_no_other_with_it",
    ),
    "no-duplicate-check": Mutation(
        "_ledger/accept.py",
        "contains(known[stream], number)",
        "False",
        "scenarios/test_links.py::test_a_process_killed_mid_transfer_loses_and_repeats_nothing",
    ),
    "settling-without-ownership": Mutation(
        "_store/sql.py",
        "WHERE holder = ? AND seq",
        "WHERE ? <> '' AND seq",
        "scenarios/test_crashes.py::test_an_owner_that_was_taken_for_dead_commits_nothing",
    ),
    "acknowledged-before-the-commit": Mutation(
        "_ledger/claim.py",
        "    if request.holder:",
        "    if False:",
        "scenarios/test_crashes.py::test_messages_come_back_to_a_restart_with_the_same_name_and_process_id",
    ),
    "enlisted-outside-the-commit": Mutation(
        "_ledger/settle.py",
        "change.tx.enlist(",
        "change.tx.run('COMMIT'); change.tx.run('BEGIN IMMEDIATE'); change.tx.enlist(",
        "store/test_sqlite.py::test_an_enlisted_function_that_fails_or_ends_the_transaction_commits_nothing",
    ),
    "a-rollback-taken-for-a-commit": Mutation(
        "_ledger/acknowledgement.py",
        "Verdict.COMMITTED if self._marked() else Verdict.ROLLED_BACK",
        "Verdict.COMMITTED",
        "scenarios/test_acknowledge_races.py::test_a_missing_message_is_no_proof_of_a_commit",
    ),
    "acknowledged-past-the-time-limit": Mutation(
        "_delivery/transaction.py",
        "self._ledger.clock._monotonic() > self.deadline",
        "False",
        "scenarios/test_acknowledge_races.py::test_a_late_handler_cannot_acknowledge",
    ),
    "transferred-without-a-receipt": Mutation(
        "_ledger/settle.py",
        'receipt and receipt.outcome == "accepted"',
        'not receipt or receipt.outcome == "accepted"',
        "transfer/test_transfer.py::test_a_message_arrives_once_and_its_count_starts_again",
    ),
    "numbers-reused-after-a-restore": Mutation(
        "_ledger/identity.py",
        "(self.token(), itertools.count())",
        "(transfer_queue, itertools.count())",
        "scenarios/test_links.py::test_a_restored_sender_repeats_nothing_old_and_loses_nothing_new",
    ),
    "a-group-does-not-wait": Mutation(
        "_ledger/change.py",
        "row.state = BLOCKED",
        "row.state = READY",
        "scenarios/test_groups.py",
    ),
    "a-live-owner-taken-for-dead": Mutation(
        "_ledger/ledger.py",
        "owner_of(holder) not in alive",
        "True",
        "scenarios/test_crashes.py::test_a_live_handler_keeps_its_message_for_ten_leases",
    ),
    "a-delay-ignored": Mutation(
        "_ledger/change.py",
        "if row.due > self.now:",
        "if False:",
        "scenarios/test_crashes.py::test_a_long_delay_survives_restarts_and_is_delivered_once_on_time",
    ),
    "no-index-for-claims": Mutation(
        "_store/schema.py",
        "wsr_mq_by_order ON wsr_mq_messages (manager, queue, state, rank{and_seq})",
        "wsr_mq_by_order ON wsr_mq_messages (manager, queue)",
        "scenarios/test_cost.py::test_a_receive_costs_the_same_however_many_messages_wait",
    ),
    "a-selector-rescans": Mutation(
        "_delivery/search.py",
        "self._marks[row.rank] = row.seq",
        "pass",
        "scenarios/test_cost.py::test_a_selector_that_waits_does_not_rescan_at_each_send",
    ),
    "history-never-pruned": Mutation(
        "_ledger/history.py",
        "now - _duration(tx)",
        "0",
        "scenarios/test_files.py::test_steady_traffic_levels_off_beside_an_abandoned_browse",
    ),
    "repeat-not-synced": Mutation(
        "_ledger/send.py",
        "change.tx.touch()",
        "pass",
        "durability/test_power_cuts.py::test_the_persistent_repeat_of_an_unsynced_send_is_synced",
    ),
    "migration-beside-an-old-write": Mutation(
        "_store/opening.py",
        "schema.exclude_old_writers(tx)",
        "pass",
        "durability/test_migration.py::test_a_migration_keeps_a_write_of_the_first_release_that_is_under_way",
    ),
}
