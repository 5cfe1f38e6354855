//! Compression, encodings and line ends, which are the same for every format.

use super::*;

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn the_way_a_file_is_stored_changes_nothing() {
    for text in [json::MOONCAKE, table::AZURE, benchmarks::VLLM] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let (head, tail) = text.as_bytes().split_at(50);
        for bytes in [
            text.replace('\n', "\r").into_bytes(),
            gzip(marked.as_bytes()),
            [gzip(head), gzip(tail)].concat(),
            [zstd(head), zstd(tail)].concat(),
            utf16(&marked, u16::to_le_bytes),
            zstd(&utf16(&marked, u16::to_be_bytes)),
        ] {
            assert_eq!(read(bytes), read(text));
        }
    }
}

#[test]
fn an_archive_cut_short_anywhere_is_an_error() {
    for text in [json::MOONCAKE, table::VIDUR] {
        for archive in [gzip(text.as_bytes()), zstd(text.as_bytes())] {
            (4..archive.len()).for_each(|length| refused(&archive[..length], &["cut short"]));
        }
    }
}

#[test]
fn rows_and_line_ends_may_straddle_the_buffer() {
    // The padding moves each CRLF through every position relative to the buffer's end.
    for padding in 0..8 {
        let rows: String = (1..=9000).map(|row| format!("{},1\r\n", 1000 + row % 7)).collect();
        let trace = read(format!("input_tokens,output_tokens{}\r\n{rows}", " ".repeat(padding)));
        assert_eq!(trace.rows.len(), 9000);
        assert!(
            trace
                .rows
                .iter()
                .all(|row| row.line == row.index + 2 && u64::from(row.input_tokens) == 1000 + (row.index + 1) % 7)
        );
    }
}

#[test]
fn text_that_is_not_read_may_be_in_any_encoding() {
    assert_eq!(read(b"Qualit\xe4t,input_tokens,output_tokens\nm\xe4\xdfig,3,4").lengths(), [(3, 4)]);
}

#[test]
fn what_is_not_a_trace_is_refused() {
    for empty in ["", " \n\n", "[]", "[\n]", "input_tokens,output_tokens\n,\n"] {
        refused(empty, &["no requests"]);
    }
    refused(b"PK\x03\x04\x14\x00\x06\x00", &["not a text file", "xlsx"]);
    refused(format!("// traffic\n{}", json::MOONCAKE), &[":1:", "comments"]);
    refused("1,2,3\n4,5,6\n", &["needs a header"]);
    let missing = Reader::open("no/such/trace.csv".as_ref(), &Options::default()).err().unwrap();
    assert!(missing.to_string().starts_with("no/such/trace.csv: cannot read"));
}

#[test]
fn a_reader_can_move_to_another_thread() {
    let mut reader = Reader::open(file(table::VIDUR.as_bytes()).path(), &Options::default()).unwrap();
    assert_eq!(std::thread::spawn(move || reader.read(&mut Row::default())).join().unwrap(), Ok(true));
}
