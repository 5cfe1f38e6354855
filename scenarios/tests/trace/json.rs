//! Mooncake, Bailian and LLMServingSim.

use servesim_scenarios::trace::Measured;
use servesim_sim::Span;

use super::*;

pub const MOONCAKE: &str = r#"{"timestamp": 5, "input_length": 600, "output_length": 7, "hash_ids": [3, 18446744073709551615]}
{"timestamp": 6.25, "input_length": 20, "output_length": 1}
{"timestamp": 7, "input_length": 20, "output_length": 0}

{"timestamp": 2, "input_length": 30, "output_length": 2, "priority": -1, "ttft_ms": 1.5, "e2e_ms": 4, "note": {"a": []}}
"#;

pub const SESSIONS: &str = r#"{"session_id": "a", "timestamp": 0, "input_length": 10, "output_length": 1}
{"session_id": 7, "timestamp": 4, "delay": 9, "input_length": 11, "output_length": 1}
{"session_id": "a", "delay": 2.5, "input_length": 12, "output_length": 1}
{"session_id": "7", "input_length": 13, "output_length": 1}
"#;

pub const BAILIAN: &str = r#"{"chat_id": 4, "parent_chat_id": -1, "timestamp": 1.5, "input_length": 17, "output_length": 2, "type": "text", "turn": 1, "hash_ids": [8, 9]}
{"chat_id": 5, "parent_chat_id": -1, "timestamp": 2, "input_length": 16, "output_length": 2, "type": "image", "turn": 1, "hash_ids": [9]}
{"chat_id": 6, "parent_chat_id": 4, "timestamp": 3, "input_length": 32, "output_length": 2, "type": "text", "turn": 2, "hash_ids": [8, 7]}
{"chat_id": 7, "parent_chat_id": 6, "timestamp": 4, "input_length": 33, "output_length": 2, "type": "text", "turn": 3, "hash_ids": [8, 7, 1]}
"#;

pub const SERVING_SIM: &str = r#"{"input_toks": 3, "output_toks": 2, "arrival_time_ns": 1759522419154829653, "input_tok_ids": [1, 2, 3], "output_tok_ids": [4, 5]}
{"session_id": "s", "arrival_time_ns": 1759522419154829654, "sub_requests": [{"input_toks": 5, "output_toks": 1, "tool_duration_ns": 70}, {"input_toks": 9, "output_toks": 2}, {"input_toks": 20, "output_toks": 3, "tool_duration_ns": 99}]}
{"input_toks": 4, "output_toks": 4, "arrival_time_ns": 1759522419154829655}
"#;

/// A good first line, and a second with these members.
fn second(members: &str) -> String {
    format!("{{\"timestamp\": 0, \"input_length\": 1, \"output_length\": 1}}\n{{{members}}}\n")
}

#[test]
fn mooncake_is_in_milliseconds_and_file_order() {
    let trace = read(MOONCAKE);
    assert_eq!((trace.format, trace.format.block_size(), trace.skipped), (Format::Mooncake, 512, 1));
    assert_eq!(trace.column(|row| (row.index, row.line)), [(0, 1), (1, 2), (3, 5)]);
    assert_eq!(trace.times(), [0, 1_250_000, -3 * MS]);
    assert_eq!(trace.column(|row| row.hash_ids.clone()), [vec![3, u64::MAX], vec![], vec![]]);
    assert_eq!(trace.column(|row| row.priority), [0, 0, -1]);
    let measured = Measured { ttft: Span(1_500_000), e2e: Span::from_millis(4) };
    assert_eq!(trace.column(|row| row.measured), [None, None, Some(measured)]);
}

#[test]
fn other_spellings_give_the_same_request() {
    let wanted =
        read(r#"{"timestamp": 1500, "input_length": 20, "output_length": 3, "hash_ids": [1, 18446744073709551615]}"#)
            .rows;
    for line in [
        r#"{"created_time": 1500, "input_tokens": 20, "output_tokens": 3, "hash_ids": [1, -1], "wait_for": [], "tool_wait_ms": 0}"#,
        r#"{"HashIds": ["1", "-1"], "Output Length": "3", "inputLength": 2e1, "TIMESTAMP": "1500.0", "session_id": null}"#,
        r#"{"timestamp_s": 1.5, "prompt_tokens": 20.0, "completion_tokens": 3, "hash\u005fids": [1.0, -1], "prompt": "Hi"}"#,
        r#"{"timestamp": "1970-01-01T00:00:01.5Z", "input_length": 20, "output_length": 3, "hash_ids": [1, -1]}"#,
    ] {
        assert_eq!(read(line).rows, wanted, "{line}");
    }
}

#[test]
fn arrays_and_indented_objects_are_read_like_lines() {
    let objects: Vec<serde_json::Value> = SESSIONS.lines().map(|line| line.parse().unwrap()).collect();
    let unnumbered = |trace: Trace| trace.column(|row| Row { line: 0, ..row.clone() });
    let (array, indented) = (serde_json::to_string(&objects).unwrap(), serde_json::to_string_pretty(&objects).unwrap());
    for text in [&array, &indented, &objects.iter().map(|object| format!("{object:#}\n")).collect()] {
        assert_eq!(unnumbered(read(text)), unnumbered(read(SESSIONS)));
    }
    assert_eq!(read(&indented).column(|row| row.line), [2, 8, 15, 21]);
    refused(array.replace("12", "-12"), &["item 3", "`-12`"]);
    refused(indented.trim_end_matches(']'), &["never closed"]);
}

#[test]
fn later_turns_need_no_timestamp() {
    let trace = read(SESSIONS);
    assert_eq!(trace.sessions(), [Some(0), Some(1), Some(0), Some(1)]);
    assert_eq!(trace.column(|row| row.arrival), [Some(0), Some(4 * MS), None, None]);
    assert_eq!(trace.column(|row| row.delay), [None, None, Some(Span(2_500_000)), None]);
}

#[test]
fn a_skipped_turn_hands_its_time_on() {
    let turn = |time: &str, output| {
        format!(r#"{{"session_id": 1, {time}, "input_length": 5, "output_length": {output}}}"#) + "\n"
    };
    let turns =
        [turn(r#""timestamp": 10"#, 0), turn(r#""delay": 1"#, 1), turn(r#""delay": 2"#, 0), turn(r#""delay": 4"#, 1)];
    assert_eq!(
        read(turns.concat()).column(|row| (row.arrival, row.delay)),
        [(Some(11 * MS), None), (None, Some(Span::from_millis(6)))]
    );
}

#[test]
fn a_missing_timestamp_is_never_time_zero() {
    let lengths = r#""input_length": 1, "output_length": 1"#;
    for time in ["", r#""timestamp": null,"#, r#""timestamp": "","#, r#""session_id": "new", "delay": 5,"#] {
        refused(second(&format!("{time}{lengths}")), &[":2:", "no timestamp"]);
    }
    refused(second(&format!(r#""timestmap": 4, {lengths}"#)), &[":2:", "`timestmap`"]);
    refused(SESSIONS.replace(r#""delay": 2.5"#, r#""think_time": 2.5"#), &[":3:", "`think_time`"]);
    refused(BAILIAN.replace(r#""timestamp": 3,"#, ""), &[":3:", "no timestamp"]);
    refused(table::BURSTGPT.replace("12,c1", ",c1"), &[":5:", "no timestamp"]);
    refused(format!("{{{lengths}}}\n{MOONCAKE}"), &[":1:", "line 2"]);
    for (key, value) in
        [("time_stmp", "0"), ("ts", "0"), ("sent_at", "0"), ("zeit", "1759522419.5"), ("x", "\"2025-03-14 10:00\"")]
    {
        refused(format!(r#"{{"{key}": {value}, {lengths}}}"#), &[":1:", key]);
    }
    assert!(!read(format!(r#"{{"request_id": 0, {lengths}}}"#)).has_arrivals);
}

#[test]
fn a_unit_is_never_guessed() {
    refused(r#"{"arrival_time": 3, "input_length": 1, "output_length": 1}"#, &["unknown unit", "`_ms`"]);
    refused(r#"{"timestamp": 3, "prompt_tokens": 1, "completion_tokens": 1}"#, &["unknown unit"]);
    refused(r#"{"timestamp": 759522419154829653, "input_length": 1, "output_length": 1}"#, &["limit", "`_ns`"]);
    refused(r#"{"chat_id": 1, "timestamp": 3, "input_length": 1, "output_length": 1}"#, &["Bailian's seconds"]);
    refused(format!("{MOONCAKE}{BAILIAN}"), &[":6:", "Bailian"]);
}

#[test]
fn a_broken_row_names_its_line_and_its_fault() {
    for (members, fault) in [
        (r#""input_length": -16, "output_length": 1"#, "`input_length` is `-16`"),
        (r#""input_length": 1.5, "output_length": 1"#, "not a whole number"),
        (r#""input_length": 100000001, "output_length": 1"#, "limit"),
        (r#""input_length": 1, "output_length": null"#, "`output_length` is `null`"),
        (r#""input_length": 1"#, "no `output_length`"),
        (r#""input_length": 1, "input_tokens": 2, "output_length": 1"#, "the same field"),
        (r#""input_length": 1, "output_length": 1,"#, "not valid JSON"),
        (r#""input_length": 1, "output_length": 1, "hash_ids": [[1]]"#, "flat list"),
        (r#""input_length": 1, "output_length": 1, "hash_ids": [1.2345678901234567e19]"#, "64-bit"),
        (r#""input_length": 1, "output_length": 1, "hash_id": [1]"#, "misspelling of `hash_ids`"),
        (r#""input_length": 3, "output_length": 1, "input_ids": [1, 2]"#, "contains 2 ids"),
        (r#""input_length": 1, "output_length": 1, "ttft_ms": 50, "e2e_ms": 0.3"#, "less than `ttft_ms`"),
        (r#""input_length": 1, "output_length": 1, "delay": 3"#, "no session"),
        (r#""input_length": 1, "output_length": 1, "wait_for": ["r1"], "tool_wait_ms": 0"#, "`wait_for`"),
        (r#""input_length": 1, "output_length": 1, "tool_wait_ms": 20"#, "`tool_wait_ms`"),
        (r#""text_input": "Hello", "output_length": 1"#, "`text_input`"),
    ] {
        refused(second(&format!(r#""timestamp": 1, {members}"#)), &[":2:", fault]);
    }
}

#[test]
fn bailian_is_in_seconds_and_its_sessions_are_root_chats() {
    let trace = read(BAILIAN);
    assert_eq!((trace.format, trace.format.block_size()), (Format::Bailian, 16));
    assert_eq!(trace.times(), [0, 500 * MS, 1500 * MS, 2500 * MS]);
    assert_eq!(trace.sessions(), [Some(0), Some(1), Some(0), Some(0)]);

    let reordered = |order: [usize; 4]| read(order.map(|place| BAILIAN.lines().nth(place).unwrap()).join("\n"));
    let backwards = reordered([3, 2, 1, 0]);
    assert_eq!((backwards.sessions(), backwards.caveats), (vec![Some(0), Some(0), Some(2), Some(0)], vec![]));
    assert!(reordered([0, 1, 3, 2]).caveats[0].contains("split 1"));
}

#[test]
fn serving_sim_pauses_become_the_next_turns_delays() {
    let trace = read(SERVING_SIM);
    assert_eq!(trace.format, Format::LlmServingSim);
    assert_eq!(trace.column(|row| (row.index, row.line)), [(0, 1), (1, 2), (2, 2), (3, 2), (4, 3)]);
    assert_eq!(trace.column(|row| row.arrival.map(|nanos| nanos % 100)), [Some(53), Some(54), None, None, Some(55)]);
    assert_eq!(trace.column(|row| row.delay), [None, None, Some(Span(70)), Some(Span::ZERO), None]);
    assert_eq!(trace.sessions(), [None, Some(1), Some(1), Some(1), None]);
    assert_eq!((&trace.rows[0].input_ids[..], &trace.rows[0].output_ids[..]), (&[1, 2, 3][..], &[4, 5][..]));
    refused(SERVING_SIM.replace("\"input_toks\": 9", "\"input_toks\": -9"), &[":2:", "sub-request 2"]);
}

#[test]
fn a_prompt_of_a_million_token_ids_states_its_own_length() {
    let trace = read(format!(r#"{{"timestamp": 0, "input_ids": [{}7], "output_length": 1}}"#, "1,".repeat(999_999)));
    assert_eq!((trace.lengths(), trace.rows[0].input_ids.last()), (vec![(1_000_000, 1)], Some(&7)));
}

#[test]
fn hash_ids_must_fit_the_block_size() {
    let row = |tokens, ids| Row { line: 9, input_tokens: tokens, hash_ids: vec![0; ids], ..Row::default() };
    for (tokens, ids) in [(1024, 2), (1025, 3), (1025, 2), (1, 1), (5000, 0)] {
        assert_eq!(row(tokens, ids).check_hash_ids(512), Ok(()));
    }
    for (tokens, ids, advice) in
        [(1000, 16, "64 fits"), (1024, 1, "1024 fits"), (300, 3, "128 fits"), (2, 3, "no `trace")]
    {
        let message = row(tokens, ids).check_hash_ids(512).unwrap_err().to_string();
        assert!(message.starts_with("line 9") && message.contains(advice), "{message}");
    }
}

#[test]
fn pythons_nan_counts_as_no_value_on_any_line() {
    let line =
        r#"{"timestamp": 5, "input_length": 9, "output_length": 2, "ttft_s": NaN, "e2e_s": 1, "rate": Infinity}"#;
    let trace = read([line; 3].join("\n"));
    assert_eq!((trace.lengths(), trace.column(|row| row.measured)), (vec![(9, 2); 3], vec![None; 3]));
    refused(format!("{line}\n{}", line.replace('9', "NaN")), &[":2:", "`input_length`"]);
}
