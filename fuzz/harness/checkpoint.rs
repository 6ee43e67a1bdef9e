//! Fuzzes the checkpoint header parsers.

use tensorspan::Result;
use tensorspan::checkpoint::{Entry, Format, Header, HeaderReader, Metadata, gguf};
use tensorspan::source::{Limits, Parser, run_parser, split_sibling_path};

use super::{ignore_expected_error, read_clamped};

/// Parses `file` as a GGUF file, and as the prefix of a larger one.
pub fn fuzz_gguf(file: &[u8]) {
    check_file(file, Some(Format::Gguf));
    ignore_expected_error(parse_header(
        file,
        HeaderReader::new(Some(Format::Gguf), Limits::default(), Some(1 << 40)),
        100,
    ));
}

/// Parses `file` as a safetensors file or a shard index, and again with a length prefix that matches its JSON.
pub fn fuzz_safetensors(file: &[u8]) {
    check_file(file, Some(Format::Safetensors));
    let rest = file.get(8..).unwrap_or_default();
    let length = rest.windows(2).position(|pair| pair == b"}}").map_or(rest.len(), |offset| offset + 2);
    let padding = rest[length..].iter().take_while(|&&byte| byte == b' ').count();
    check_file(&[&((length + padding) as u64).to_le_bytes(), rest].concat(), Some(Format::Safetensors));
}

/// Parses `code` as the pickle of an otherwise valid torch archive.
pub fn fuzz_pickle(code: &[u8]) {
    let storages: Vec<String> = (0..32).map(|key| format!("a/data/{key}")).collect();
    let members = storages.iter().map(|name| (name.as_str(), &[0; 256][..]));
    check_file(&build_archive(members.chain([("a/data.pkl", code)])), Some(Format::Torch));
}

/// Parses `file` as a torch or .npz archive.
pub fn fuzz_zip(file: &[u8]) {
    check_file(file, None);
}

/// Parses `file` as an array, alone and inside a valid .npz archive.
pub fn fuzz_npy(file: &[u8]) {
    check_file(file, Some(Format::Npy));
    check_file(&build_archive([("a.npy", file)]), Some(Format::Npz));
}

/// Builds a zip archive of uncompressed `members`, with only the fields that the parser reads.
fn build_archive<'a>(members: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let mut file = Vec::new();
    let mut directory = Vec::new();
    let encode_u32 = |number: usize| (number as u32).to_le_bytes();
    for (name, data) in members {
        let lengths = [encode_u32(data.len()), encode_u32(data.len()), encode_u32(name.len())].concat();
        let record = [b"PK\x01\x02", &[0; 16][..], &lengths, &[0; 10], &encode_u32(file.len()), name.as_bytes()];
        directory.extend(record.concat());
        file.extend([b"PK\x03\x04", &[0; 14][..], &lengths, name.as_bytes(), data].concat());
    }
    [&file[..], &directory, b"PK\x05\x06", &[0; 8], &encode_u32(directory.len()), &encode_u32(file.len()), &[0; 2]]
        .concat()
}

/// Supplies the first `first_read` bytes, then the ranges that `reader` requests.
fn parse_header(file: &[u8], mut reader: HeaderReader, first_read: u64) -> Result<Header> {
    reader.input().supply(0, read_clamped(file, 0, first_read).to_vec())?;
    if first_read > file.len() as u64 {
        reader.input().set_size(file.len() as u64);
    }
    run_parser(&mut reader, file.len() as u64, |range| Ok(range.slice_clamped(file).to_vec()))
}

fn check_file(file: &[u8], expected_format: Option<Format>) {
    let reader = || HeaderReader::new(expected_format, Limits::default(), None);
    let incremental = ignore_expected_error(parse_header(file, reader(), 9));
    let Some(complete) = ignore_expected_error(parse_header(file, reader(), file.len() as u64 + 1)) else { return };
    assert_eq!(incremental.map(|header| header.entries).as_ref(), Some(&complete.entries));

    complete.entries.iter().for_each(|entry| check_entry(file, entry));
    for name in complete.index.iter().flat_map(|index| &index.files) {
        ignore_expected_error(split_sibling_path(name));
    }
    if let Metadata::Gguf(metadata) = &complete.metadata {
        for pair in &metadata.pairs {
            let mut value = metadata.bytes[pair.range.clone()].to_vec();
            if metadata.is_big_endian {
                gguf::convert_to_little_endian(&mut value).expect("the header was checked");
            }
            gguf::decode_value(&value).expect("the header was checked");
        }
    }
}

fn check_entry(file: &[u8], Entry { dtype, storage, .. }: &Entry) {
    let bytes = read_clamped(file, storage.offset, storage.length);
    assert_eq!(bytes.len() as u64, storage.length, "a tensor lies outside the file");
    match &storage.zip_member {
        Some(member) => _ = ignore_expected_error(member.find_data_offset(bytes, storage.length)),
        None if storage.is_big_endian => _ = ignore_expected_error(dtype.swap_bytes(&mut bytes.to_vec())),
        None => {}
    }
}
