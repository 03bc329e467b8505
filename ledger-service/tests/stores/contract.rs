//! What a ledger promises on any store. Each case takes a replica on a namespace of its own.

pub mod batches;
pub mod callers;
pub mod lifecycle;
pub mod operators;
pub mod races;
pub mod steps;

/// Makes a test of every case. `$store` is evaluated once in each, and gives a store's URL and a
/// guard that keeps it alive. An attribute, such as `#[ignore = "…"]`, goes before it.
macro_rules! contract_suite {
    (@cases $attributes:tt $store:expr; $($module:ident::$case:ident)*) => {
        $(contract_suite!(@case $attributes $store; $module::$case);)*
    };
    (@case [$($attributes:tt)*] $store:expr; $module:ident::$case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $($attributes)*
        async fn $case() {
            let (url, _guard) = $store;
            $crate::contract::$module::$case($crate::support::Replica::open(&url).await).await;
        }
    };
    (@all $attributes:tt $store:expr) => {
        contract_suite!(@cases $attributes $store;
            lifecycle::a_completed_record_replays
            lifecycle::a_mismatch_wins_over_every_other_answer
            lifecycle::the_owner_wins_again_until_it_abandons
            lifecycle::only_the_owner_changes_a_record
            lifecycle::nothing_undoes_a_complete
            lifecycle::a_lapsed_lease_is_unknown_until_its_owner_returns
            lifecycle::a_takeover_waits_for_the_lease_and_silences_the_old_owner
            lifecycle::a_released_takeover_is_unknown_again
            lifecycle::a_released_token_never_wins
            lifecycle::a_late_copy_of_a_refused_reserve_blocks_nothing
            lifecycle::an_expired_record_is_absent
            batches::items_on_one_record_apply_in_order
            batches::a_full_batch_of_mixed_operations_is_answered_in_order
            batches::a_reply_defers_the_payloads_that_do_not_fit
            batches::the_largest_payload_round_trips
            batches::namespaces_are_apart
            callers::one_of_many_credentials_wins_a_guard
            callers::a_guard_follows_its_record
            callers::an_operator_frees_a_guard_or_keeps_it
            callers::a_record_answers_only_its_own_caller
            races::one_of_many_racers_wins
            races::one_of_many_takeovers_wins
            races::a_late_complete_and_a_takeover_never_both_succeed
            races::one_word_on_a_lost_attempt_wins
            races::a_release_beats_its_own_racing_reserve
            races::crossing_batches_all_succeed
            operators::resolving_as_not_executed_lets_a_retry_run
            operators::resolving_as_executed_replays
            operators::a_redacted_response_is_gone_and_its_request_never_runs_again
            operators::labels_last_until_they_are_redacted
            operators::a_delete_defeats_the_owner
            operators::a_scan_finds_records_and_hides_tombstones
            operators::a_resolve_of_an_earlier_attempt_is_refused
            operators::an_index_finds_what_a_scan_finds
            operators::an_undecryptable_record_is_never_absent
            steps::steps_do_what_the_reference_does
            steps::a_damaged_record_is_never_absent
            steps::a_probe_succeeds_and_the_estimate_counts_rows
            steps::a_sweep_deletes_only_expired_rows
        );
    };
    (#[$attribute:meta] $store:expr) => {
        contract_suite!(@all [#[$attribute]] $store);
    };
    ($store:expr) => {
        contract_suite!(@all [] $store);
    };
}
