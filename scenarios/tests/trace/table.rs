//! CSV traces, as they are published and as people and spreadsheets save them.

use servesim_scenarios::trace::Measured;
use servesim_sim::Span;

use super::*;

pub const AZURE: &str = "TIMESTAMP,ContextTokens,GeneratedTokens
2025-03-14 23:59:59.9999000,1200,30
2025-03-15 00:00:00,45,6
2025-03-15 00:00:01.2500000,7,8";

pub const BURSTGPT: &str =
    "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type
8,c1,3,GPT-4,10,3,13,Conversation log
9,,1,GPT-4,11,0,11,API log
9.0,,1,ChatGPT,12,4,16,API log
12,c1,2,GPT-4,20,1,21,Conversation log
";

pub const VIDUR: &str = "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,1200,30\n1.125,45,6\n1002.5,7,8\n";
const LENGTHS: [(u32, u32); 3] = [(1200, 30), (45, 6), (7, 8)];

#[test]
fn azure_keeps_its_fractions() {
    let trace = read(AZURE);
    assert_eq!((trace.format, trace.lengths()), (Format::Azure, LENGTHS.into()));
    assert_eq!(trace.times(), [0, 100_000, 1_250_100_000]);
}

#[test]
fn burstgpt_skips_failures_and_has_sessions() {
    let trace = read(BURSTGPT);
    assert_eq!((trace.format, trace.skipped, trace.column(|row| row.index)), (Format::BurstGpt, 1, vec![0, 2, 3]));
    assert_eq!((trace.times(), trace.sessions()), (vec![0, 1000 * MS, 4000 * MS], vec![Some(0), None, Some(0)]));
}

#[test]
fn the_way_a_table_is_saved_changes_nothing() {
    let header = "arrived_at;num_prefill_tokens;num_decode_tokens";
    for text in [
        VIDUR.to_owned(),
        VIDUR.replace(',', "\t"),
        VIDUR.replace(',', " | "),
        VIDUR.replace(',', ";"),
        VIDUR.replace(',', ";").replace('.', ","),
        VIDUR.replace('\n', ",\r\n,,,\r\n  \r\n"),
        VIDUR.replace('_', " ").to_uppercase(),
        VIDUR.replace("1200", "\"1,200\"").replace("1002.5", "\"1,002.5\""),
        VIDUR.replace("1200", "1.2e3").replace("45", "\u{a0}45.0").replace(",7", ", \"7\""),
        format!("sep=,\n[draft] Traffic of \"March\n\nExported:,today\n# {VIDUR}"),
        format!("{header}\n0;1.200;30\n1,125;45;6\n1.002,5;7;8"),
        format!("{header}\n0;1\u{202f}200;30\n1,125;45;6\n1 002,5;7;8"),
        ",note,num_decode_tokens,num_prefill_tokens,arrived_at\n0,\"a,\n\n\"\"b\",30,1200,0\n1,é,6,45,1.125\n2,,8,7,1002.5".into(),
    ] {
        let trace = read(&text);
        assert_eq!((trace.format, trace.lengths()), (Format::Vidur, LENGTHS.into()), "{text}");
        assert_eq!(trace.times(), [0, 1125 * MS, 1_002_500 * MS], "{text}");
    }
}

#[test]
fn lines_are_counted_as_an_editor_counts_them() {
    let text = "Title\n\nnote,input_tokens,output_tokens\n\"two\nlines\",1,1\n\n,,\nx,2,2\n";
    for ending in ["\n", "\r\n", "\r"] {
        assert_eq!(read(text.replace('\n', ending)).column(|row| (row.index, row.line)), [(0, 4), (1, 8)]);
    }
}

#[test]
fn an_ambiguous_number_is_settled_by_another_or_by_an_option() {
    let text = "arrived_at;input_tokens;output_tokens\n0;1;1\n1.250;1;1\n";
    refused(text, &[":3:", "`1.250`", "decimal_mark"]);
    assert_eq!(read_with(text, &columns("decimal_mark: point")).times()[1], 1250 * MS);
    assert_eq!(read_with(text, &columns("decimal_mark: comma")).times()[1], 1_250_000 * MS);
    assert_eq!(read(format!("{text}2.5;1;1")).times()[1], 1250 * MS);
    refused(format!("{text}2.5;1;1\n3,5;1;1"), &[":5:", "decimal point"]);
    refused("input_tokens,output_tokens\n\"2,000\",1", &["`2,000`", "decimal_mark"]);
}

#[test]
fn an_ambiguous_date_is_settled_by_another_or_by_an_option() {
    const DAY: i64 = 86_400_000 * MS;
    let text = "timestamp,input_tokens,output_tokens\n03/04/2025 10:00:00,1,1\n04/04/2025 10:00:00,1,1\n";
    refused(text, &[":2:", "`03/04/2025 10:00:00`", "date_order"]);
    assert_eq!(read_with(text, &columns("date_order: dmy")).times()[1], DAY);
    assert_eq!(read_with(text, &columns("date_order: mdy")).times()[1], 31 * DAY);
    assert_eq!(read(format!("{text}13/04/2025 10:00:00,1,1")).times()[1], DAY);
}

#[test]
fn what_a_spreadsheet_did_to_the_times_is_noticed() {
    let table =
        |times: [&str; 2]| format!("TIMESTAMP,ContextTokens,GeneratedTokens\n{},1,1\n{},1,1", times[0], times[1]);
    refused(table(["15:46.7", "15:51.0"]), &[":2:", "not a date"]);
    refused(table(["45730.5", "45730.75"]), &["unknown unit", "time_unit", "days"]);
    assert_eq!(read_with(table(["45730.5", "45730.75"]), &columns("time_unit: days")).times()[1], 6 * 3_600_000 * MS);
    refused_with(table(["1.74199E+12"; 2]), &columns("time_unit: ms"), &["lost its last digits"]);
    assert!(read(table(["3/14/2025 10:00", "3/14/2025 10:01"])).caveats[0].contains("no seconds"));
    refused(table(["2025-03-14 10:00:00", "2025-03-14 10:00:00+01:00"]), &[":3:", "time zone"]);
}

#[test]
fn any_table_is_read_through_a_mapping() {
    let text = "Sent,In,Out,user,class,wait,first,last (s),blocks\n1500,9,2,u,3,,40,0.25,\"[4, 5]\"\n,10,1,u,,20,,,\n";
    let mapping = "timestamp: sent, time_unit: ms, input_tokens: in, output_tokens: out, session: user, priority: class, \
                   delay: wait, ttft: first, e2e: last (s), duration_unit: ms, hash_ids: blocks";
    let trace = read_with(text, &columns(mapping));
    let session = trace.rows[0].session;
    let measured = Some(Measured { ttft: Span::from_millis(40), e2e: Span::from_millis(250) });
    let first = Row {
        line: 2,
        arrival: Some(1500 * MS),
        input_tokens: 9,
        output_tokens: 2,
        priority: 3,
        hash_ids: vec![4, 5],
        session,
        measured,
        ..Row::default()
    };
    let second = Row {
        index: 1,
        line: 3,
        input_tokens: 10,
        output_tokens: 1,
        session,
        delay: Some(Span::from_millis(20)),
        ..Row::default()
    };
    assert_eq!((trace.format, trace.rows), (Format::Csv, vec![first, second]));

    refused(text, &[":1:", "`Sent`, `In`", "columns"]);
    refused_with(text, &columns(&mapping.replace("user", "users")), &["`users`", "did you mean `user`"]);
    refused_with(text, &columns(&mapping.replace("output_tokens: out", "output_tokens: in")), &["`In` twice"]);
}

#[test]
fn a_clock_that_we_do_not_know_is_not_taken_for_no_clock() {
    for (name, values) in [
        ("TIMESTMAP", ["3", "2", "1"]),
        ("request time", ["3", "2", "1"]),
        ("Zeitpunkt", ["0", "0.4", "2"]),
        ("a", ["1759522419", "1759522400", "1759522405"]),
        ("b", ["01/02/2025 10:00"; 3]),
    ] {
        let text = format!("{name},input_tokens,output_tokens\n{},1,1", values.join(",1,1\n"));
        refused(&text, &[":1:", name]);
        assert!(!read_with(&text, &columns("timestamp: none")).has_arrivals);
    }
    let trace = read(
        ",num_prefill_tokens,num_decode_tokens,num_total_tokens,pd_ratio\n0,4,2,6,2.0\n1,9,3,12,3.0\n2,16,4,20,4.0",
    );
    assert_eq!((trace.has_arrivals, trace.column(|row| row.arrival)), (false, vec![None; 3]));
}

#[test]
fn a_broken_row_names_its_line_and_its_fault() {
    for (row, fault) in [
        (",1,1", "no timestamp"),
        ("-1,1,1", "negative"),
        ("soon,1,1", "not a time"),
        ("2025-03-14 10:00:00,1,1", "mix dates and numbers"),
        ("5,,1", "`num_prefill_tokens` is empty"),
        ("5,#N/A,1", "`#N/A`"),
        ("5,1.200,1", "decimal point"),
        ("5,1,200,1", "`5` has 4"),
        ("5,1", "`5` has 2"),
        ("5,\"1,1", "never closes"),
        ("Total,1252,44", "totals"),
        ("5,\u{1b}[2J,1", "`\u{fffd}[2J`"),
    ] {
        refused(format!("{VIDUR}{row}\n"), &[":5:", fault]);
    }
    refused("input_tokens,prompt_tokens,output_tokens\n1,1,1", &["both `input_tokens` and `prompt_tokens`"]);
    refused("input_tokens,output_tokens,ttft_ms,e2e_ms\n1,1,4 ms,9", &["`4 ms`", "not a duration", "only a number"]);
    refused("input_tokens,output_tokens,sesion_id\n1,1,a", &["`sesion_id`"]);
    refused("input_tokens,output_tokens,wait_for\n1,1,\n1,1,r1", &[":3:", "`wait_for`"]);
}

#[test]
fn prefixes_that_are_not_read_are_warned_of() {
    assert!(read("input_tokens,output_tokens,prefix_len\n9,1,4").caveats[0].contains("`prefix_len`"));
}

#[test]
fn an_option_without_effect_is_refused() {
    refused_with(AZURE, &columns("time_unit: s"), &["`time_unit`", "no effect"]);
    refused_with(VIDUR, &columns("date_order: dmy"), &["`date_order`", "no effect"]);
    refused_with(VIDUR, &columns("duration_unit: s"), &["`duration_unit`", "no effect"]);
    refused_with(BURSTGPT, &columns("e2e: Elapsed time, duration_unit: s"), &["`ttft` too"]);
    refused_with(VIDUR, &benchmark(0), &["`benchmark`", "Vidur"]);
    refused_with(json::MOONCAKE, &columns("decimal_mark: comma"), &["`decimal_mark`", "no effect"]);
    refused_with(json::MOONCAKE, &columns("date_order: dmy"), &["`date_order`", "no effect"]);
    refused_with(benchmarks::AIPERF, &columns("time_unit: s"), &["`columns`", "AIPerf"]);
}
