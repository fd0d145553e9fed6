"""Faults to plant. `old` must occur exactly once in `function`, and `test` must fail once it is `new`."""

from typing import NamedTuple


class Mutation(NamedTuple):
    function: str  # such as "Change.add" or "accept", in whichever module has it; or a constant
    old: str  # a whole expression, whole statements, a header such as "if ready:", or words of a string
    new: str
    test: str  # under tests


_GENERATED = "testing/test_programs.py::test_many_generated_processes_keep_their_promise"
_PACED = "testing/test_paced_flow.py::test_all_parts_reach_their_ends_under_random_faults"
_STUCK = "testing/test_trouble.py::test_the_rule_names_the_queues_whose_work_is_stuck_and_no_others"
_MODEL = "test_model.py::test_the_manager_behaves_as_the_model_does"

MUTATIONS = {
    "count-not-stored-before-handler": Mutation(
        "Tx.hold",
        "deliveries = deliveries + 1",
        "deliveries = deliveries",
        "scenarios/test_crashes.py::test_a_poison_message_runs_to_its_limit_and_takes_no_other_with_it",
    ),
    "no-duplicate-check": Mutation(
        "_accept_step",
        "contains(known[stream], number)",
        "False",
        "scenarios/test_links.py::test_a_process_killed_mid_transfer_loses_and_repeats_nothing",
    ),
    "settling-without-ownership": Mutation(
        "Tx.held_lanes",
        "lanes: dict[int, str] = {}",
        "lanes = {row.seq: row.lane for row in rows}",
        "scenarios/test_crashes.py::test_an_owner_that_was_taken_for_dead_commits_nothing",
    ),
    "settling-one-message-without-ownership": Mutation(
        "Change.remove_if_held",
        "removed = self.tx.delete_if_held(row)",
        "removed = self.tx.delete_if_held(self.tx.rows('WHERE seq = ?', (row.seq,))[0])",
        "scenarios/test_crashes.py::test_an_owner_that_was_taken_for_dead_commits_nothing",
    ),
    "acknowledged-before-the-commit": Mutation(
        "_take",
        "if request.holder is None:",
        "if True:",
        "scenarios/test_crashes.py::test_messages_come_back_to_a_restart_with_the_same_name_and_process_id",
    ),
    "a-joined-claim-that-did-not-commit-is-trusted": Mutation(
        "Dispatcher._end_joined",
        "claim.keep_if_committed()",
        "None",
        "delivery/test_joined_claims.py::test_a_commit_that_fails_delivers_nothing",
    ),
    "claimed-during-a-back-off": Mutation(
        "Dispatcher._seconds_until_due",
        "consumer.is_held_up()",
        "False",
        "delivery/test_joined_claims.py::test_a_transfer_that_backs_off_is_given_nothing",
    ),
    "enlisted-outside-the-commit": Mutation(
        "_enlist",
        "change.tx.enlist",
        "(change.tx.run('COMMIT'), change.tx.run('BEGIN IMMEDIATE'), change.tx.enlist)[-1]",
        "store/test_sqlite.py::test_an_enlisted_function_that_fails_or_ends_the_transaction_commits_nothing",
    ),
    "a-rollback-taken-for-a-commit": Mutation(
        "Acknowledgement._find_out",
        "Verdict.COMMITTED if self._marked() else Verdict.ROLLED_BACK",
        "Verdict.COMMITTED",
        "scenarios/test_acknowledge_races.py::test_a_missing_message_is_no_proof_of_a_commit",
    ),
    "acknowledged-past-the-time-limit": Mutation(
        "Transaction._check_in_time",
        "self._ledger.clock._monotonic() > self.deadline",
        "False",
        "scenarios/test_acknowledge_races.py::test_a_late_handler_cannot_acknowledge",
    ),
    "transferred-without-a-receipt": Mutation(
        "settle_transfer",
        'receipt and receipt.outcome == "accepted"',
        'not receipt or receipt.outcome == "accepted"',
        "transfer/test_transfer.py::test_a_message_arrives_once_and_its_count_starts_again",
    ),
    "numbers-reused-after-a-restore": Mutation(
        "Identity.number",
        "(self.token(), itertools.count())",
        "(transfer_queue, itertools.count())",
        "scenarios/test_links.py::test_a_restored_sender_repeats_nothing_old_and_loses_nothing_new",
    ),
    "a-group-does-not-wait": Mutation(
        "Change._schedule",
        "row.state = BLOCKED",
        "row.state = READY",
        "scenarios/test_groups.py",
    ),
    "a-live-owner-taken-for-dead": Mutation(
        "Ledger.lost",
        "owner_of(holder) not in alive",
        "True",
        "scenarios/test_crashes.py::test_a_live_handler_keeps_its_message_for_ten_leases",
    ),
    "a-delay-ignored": Mutation(
        "Change._schedule",
        "row.due > self.now",
        "False",
        "scenarios/test_crashes.py::test_a_long_delay_survives_restarts_and_is_delivered_once_on_time",
    ),
    "no-index-for-claims": Mutation(
        "MIGRATIONS",
        "wsr_mq_by_order ON wsr_mq_messages (manager, queue, state, rank{and_seq})",
        "wsr_mq_by_order ON wsr_mq_messages (manager, queue)",
        "scenarios/test_cost.py::test_a_receive_costs_the_same_however_many_messages_wait",
    ),
    "a-selector-rescans": Mutation(
        "Search._ahead",
        "self._marks[row.rank] = row.seq",
        "pass",
        "scenarios/test_cost.py::test_a_selector_that_waits_does_not_rescan_at_each_send",
    ),
    "history-never-pruned": Mutation(
        "_prune_page",
        "now - history_duration(tx)",
        "0",
        "scenarios/test_files.py::test_steady_traffic_levels_off_beside_an_abandoned_browse",
    ),
    "repeat-not-synced": Mutation(
        "send",
        "change.tx.touch()",
        "pass",
        "durability/test_power_cuts.py::test_the_persistent_repeat_of_an_unsynced_send_is_synced",
    ),
    "migration-beside-an-old-write": Mutation(
        "open_manager",
        "exclude_old_writers(tx, _format(tx, where))",
        "pass",
        "durability/test_migration.py::test_a_migration_keeps_a_write_of_the_first_release_that_is_under_way",
    ),
    "a-deferral-is-counted": Mutation(
        "Change.put_back_uncounted",
        "row.deliveries -= 1",
        "pass",
        "delivery/test_defer.py::test_deferrals_between_failures_neither_add_nor_forgive_a_delivery",
    ),
    "a-deferral-comes-back-early": Mutation(
        "_defer",
        "change.put_back_uncounted(row, due=change.now + wait)",
        "change.put_back_uncounted(row, due=change.now + wait // 2)",
        "testing/test_audit.py::test_a_correct_program_passes_under_random_faults",
    ),
    "deferred-work-commits": Mutation(
        "Delivery._settlement_after",
        "if context._deferred:",
        "if context._deferred and info:",
        "delivery/test_defer.py::test_however_it_ends_the_work_is_dropped_and_the_count_stays",
    ),
    "a-late-handler-commits": Mutation(
        "Delivery._end",
        "self._transaction.deadline and self.is_late() and not self.acknowledged",
        "False",
        "delivery/test_time_limit.py::test_under_run_until_idle_a_late_handler_fails_when_it_returns",
    ),
    "an-abandoned-context-stays-open": Mutation(
        "Delivery._decide",
        "self.context._over = True",
        "pass",
        "delivery/test_time_limit.py::test_an_abandoned_thread_has_a_closed_context_commits_nothing_and_ends",
    ),
    "a-suspect-is-forgotten": Mutation(
        "fail",
        "state.crashed |= crashed",
        "state.crashed = crashed",
        "delivery/test_suspects.py::test_a_suspect_stays_one_until_it_is_consumed",
    ),
    "acknowledged-beside-a-deferral": Mutation(
        "Context.acknowledge",
        "self._deferred or self._rollback_only",
        "self._rollback_only",
        "connections/test_acknowledge.py::test_it_cannot_follow_another_way_to_end",
    ),
    "a-send-after-the-acknowledgement": Mutation(
        "Context._open",
        "self._transaction.check_changeable()",
        "pass",
        "connections/test_acknowledge.py::test_afterwards_nothing_can_change_the_transaction",
    ),
    "a-refused-acknowledgement-commits": Mutation(
        "Transaction.acknowledge",
        "self.refusal = self.refusal or error_info(error)",
        "pass",
        "connections/test_acknowledge.py::test_once_it_has_raised_the_delivery_fails_even_if_the_caller_commits",
    ),
    "a-recorded-step-runs-again": Mutation(
        "Replay.step",
        "not step.outcome",
        "True",
        "hcsc/test_steps.py::test_an_order_takes_each_kind_of_step_once_and_leaves_nothing",
    ),
    "a-step-commits-without-its-sends": Mutation(
        "Transaction.checkpoint",
        "send.send_all(change, self._drafts, self.facts)",
        "pass",
        "hcsc/test_steps.py::test_a_steps_send_has_committed_when_the_next_step_starts",
    ),
    "a-step-runs-during-a-suspension": Mutation(
        "Replay._stepping",
        "if self._halt is not None: raise self._halt",
        "pass",
        "hcsc/test_steps.py::test_no_step_in_a_finally_or_except_block_runs_during_a_suspension",
    ),
    "a-late-step-is-recorded": Mutation(
        "Transaction.checkpoint",
        "self._check_in_time()",
        "pass",
        "hcsc/test_steps.py::test_a_step_past_the_time_limit_is_not_recorded",
    ),
    "changed-code-goes-on": Mutation(
        "Replay._match",
        "not recorded.matches(step)",
        "False",
        "hcsc/test_steps.py::test_code_that_no_longer_matches_dies_at_once_and_goes_on_once_it_is_restored",
    ),
    "compensations-run-first-first": Mutation(
        "Record.to_undo",
        "reversed(self.steps)",
        "self.steps",
        "hcsc/test_steps.py::test_compensations_run_last_first_and_then_the_fault_is_the_reply",
    ),
    "a-finished-instance-stays": Mutation(
        "end",
        "table.drop(change.tx, row.call_id, row.trace_id or row.id)",
        "pass",
        "hcsc/test_instances.py::test_a_finished_instance_leaves_only_its_history",
    ),
    "an-instance-expires": Mutation(
        "_exempt",
        "row.expires = 0",
        "pass",
        "hcsc/test_instances.py::test_a_requests_ttl_and_group_end_when_its_instance_starts",
    ),
    "a-timer-fires-early": Mutation(
        "_duration",
        "micros(duration, name)",
        "micros(duration, name) // 2",
        "hcsc/test_waits.py::test_a_timeout_is_a_fault_at_its_time_and_its_message_expires_then",
    ),
    "a-timer-never-fires": Mutation(
        "sleep",
        "wait.wake",
        "0",
        "hcsc/test_waits.py::test_a_timeout_is_a_fault_at_its_time_and_its_message_expires_then",
    ),
    "a-late-input-beats-the-timer": Mutation(
        "Engine._wait",
        "end[0] < Order(deadline, TIMER)",
        "True",
        "hcsc/test_waits.py::test_a_signal_too_late_for_one_receive_is_kept_for_the_next",
    ),
    "a-signal-is-read-twice": Mutation(
        "Engine._wait",
        "self._take(signal)",
        "pass",
        "hcsc/test_waits.py::test_signals_that_come_early_are_kept_by_name_and_in_order",
    ),
    "an-early-signal-dies": Mutation(
        "file_input",
        "request.id == owner",
        "False",
        "hcsc/test_waits.py::test_a_signal_or_cancel_is_kept_while_the_request_is_still_on_the_reception",
    ),
    "a-late-reply-is-kept": Mutation(
        "_file_reply",
        "change.tx.value(open_key(step_id), 0) is not None",
        "True",
        "hcsc/test_waits.py::test_a_late_or_second_reply_is_rejected",
    ),
    "a-compensation-is-cancelled": Mutation(
        "Engine._cancel_order",
        "self._record.ending",
        "False",
        "hcsc/test_waits.py::test_a_cancel_is_never_raised_in_a_compensation",
    ),
    "a-late-success-stands": Mutation("answer_to_late_reply", "if not fields:", "if True:", _GENERATED),
    "a-late-success-is-undone-twice": Mutation(
        "_file_reply", "change.tx.drop_keys([late_key(step_id)])", "pass", _GENERATED
    ),
    "a-kept-success-is-undone": Mutation("Record.to_undo", "done.update(self.kept)", "pass", _GENERATED),
    "an-unread-success-is-kept": Mutation(
        "Engine.end", "step.undo and step.number in got", "step.undo", _GENERATED
    ),
    "an-open-step-outlives-a-return": Mutation(
        "Record.to_withdraw", 'self.ending == "fault" or step.undo', 'self.ending == "fault"', _GENERATED
    ),
    "an-undo-changes-its-key": Mutation(
        "Record.key_of", "undo_key(step.undoes)", "undo_key(id(step))", _GENERATED
    ),
    "a-cancel-lets-a-step-start": Mutation(
        "Engine.start", "self._is_cancelled_at(step)", "False", _GENERATED
    ),
    "a-cancel-lets-a-step-be-invoked": Mutation(
        "Engine.invoke", "self._is_cancelled_at(step)", "False", _GENERATED
    ),
    "a-child-answers-twice": Mutation(
        "_answer",
        "_reply_to_step(call, request, result)",
        "_reply_to_step(call, request, result); _reply_to_step(call, request, result)",
        _GENERATED,
    ),
    "a-copy-is-missing": Mutation(
        "publish",
        "for queue in queues:",
        "for queue in queues[:1]:",
        "ledger/test_topics.py::test_a_copy_has_the_headers_and_an_id_of_its_own",
    ),
    "a-subscriptions-selector-ignored": Mutation(
        "subscribers",
        "not selector or selector.matches(message)",
        "True",
        "ledger/test_topics.py::test_a_queue_that_does_not_match_refuses_nothing",
    ),
    "a-full-subscriber-gets-a-copy": Mutation(
        "open_subscribers",
        "open_for_sending(change, queue.name, collapse=collapse)",
        "queue",
        "ledger/test_topics.py::test_if_one_queue_refuses_the_send_raises_and_none_gets_a_copy",
    ),
    "a-publication-passes-a-topic-twice": Mutation(
        "remember",
        "if serial:",
        "if False:",
        "scenarios/test_meshes.py::test_each_subscriber_gets_each_publication_once_and_in_order",
    ),
    "a-checksum-ignores-the-body": Mutation(
        "checksum",
        "zlib.crc32(about, zlib.crc32(body))",
        "zlib.crc32(about)",
        "scenarios/test_damage.py::test_the_log_says_that_the_message_is_damaged",
    ),
    "a-key-is-not-kept-on-a-topic": Mutation(
        "_take_key",
        "not window",
        'not window or change.destination(draft.row.queue).kind == "topic"',
        "ledger/test_topics.py::test_a_dedup_key_counts_on_the_topic_for_its_window",
    ),
    "a-claim-takes-no-token": Mutation("Permit.spend", "state.tokens - claims", "state.tokens", _PACED),
    "a-pause-saves-more-than-a-burst": Mutation(
        "refilled",
        "min(state.tokens + max(now - state.counted_at, 0) / rate._interval, rate.burst)",
        "state.tokens + max(now - state.counted_at, 0) / rate._interval",
        _PACED,
    ),
    "one-too-many-in-flight": Mutation(
        "allowance", "queue.max_in_flight - held", "queue.max_in_flight - held + 1", _PACED
    ),
    "nothing-wakes-when-a-limit-opens": Mutation("look", "allowed.opens", "0", _PACED),
    "a-deferral-holds-back-one-message": Mutation(
        "_defer", "change.tx.hold_back(row.queue, change.now + wait)", "pass", _PACED
    ),
    "the-earliest-survives-a-collapse": Mutation(
        "Change._collapse",
        "self._replace(earlier, twins[-1])",
        "self._replace(twins[1:], twins[0])",
        _PACED,
    ),
    "a-claimed-message-is-replaced": Mutation(
        "Tx.collapsible", "AND deliveries = 0 AND trouble = ''", "AND holder = ''", _PACED
    ),
    "a-tick-is-not-recorded": Mutation(
        "Schedule._send", "change.tx.put_value(_KEYS + self.name, after.dumps())", "pass", _PACED
    ),
    "a-replacement-goes-to-the-back": Mutation("Change._replace", "if takes_its_place:", "if False:", _MODEL),
    "a-replacement-overtakes-its-group": Mutation(
        "Change._replace", "if takes_its_place:", "if True:", _MODEL
    ),
    "a-replacement-keeps-its-own-delay": Mutation("Change._replace", "latest.due = due", "pass", _MODEL),
    "a-redrive-is-not-paced": Mutation("_add_to_source", "row.due = due", "row.due = 0", _MODEL),
    "a-redrive-ignores-its-priority": Mutation(
        "_add_to_source", "if how.priority is not None:", "if False:", _MODEL
    ),
    "a-held-message-is-never-trouble": Mutation("_long_holds", "held.seconds <= max_wait", "True", _STUCK),
    "a-dead-instance-is-no-trouble": Mutation("_dead_ends", "if vitals.dead_instances:", "if False:", _STUCK),
    "an-overdue-timer-is-no-wait": Mutation("first_timers", "AND wake > 0", "AND wake < 0", _STUCK),
    "a-purge-keeps-its-keys": Mutation(
        "_purge",
        "change.tx.drop_keys(own)",
        "pass",
        "ledger/test_tools.py::test_a_purge_frees_the_keys_of_what_it_deletes_and_no_others",
    ),
    "a-purge-frees-a-key-in-doubt": Mutation(
        "_purge",
        "row.dedup and not in_doubt(row)",
        "row.dedup",
        "ledger/test_tools.py::test_a_purge_keeps_the_key_of_a_message_in_doubt",
    ),
}
