use super::*;

#[test]
fn a_count_moves_back_each_minute_and_is_gone_after_an_hour() {
    let (mut activity, minute) = (Activity::default(), Duration::from_secs(60));
    for result in ["won", "won", "completed", "mismatch", "in_flight"] {
        activity.count(result, minute * 1000);
    }
    activity.count("unknown", minute * 1059);
    assert_eq!(activity.minutes[0], Minute { first_attempts: 2, replays: 1, conflicts: 1 });
    assert_eq!(activity.minutes[59], Minute { conflicts: 1, ..Minute::default() });
    activity.advance(minute * 1119);
    assert_eq!(activity.minutes, [Minute::default(); MINUTES]);
}
