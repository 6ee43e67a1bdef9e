use std::path::Path;

use super::{ElementType, Header, HeaderReader, Metadata, TensorSpec, gguf, safetensors};
use crate::Result;
use crate::source::{ByteRange, Limits, Parser, run_parser};

fn read_fixtures() -> impl Iterator<Item = Vec<u8>> {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/checkpoint/fixtures");
    let mut paths: Vec<_> = directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.into_iter().map(|path| std::fs::read(path).unwrap())
}

/// Parses `file` like a host that supplies `prefix_length` bytes first, and learns the size only when it must.
fn parse_file(file: &[u8], prefix_length: u64) -> Result<Header> {
    let mut reader = HeaderReader::new(None, Limits::default(), None);
    reader.input().supply(0, ByteRange { offset: 0, length: prefix_length }.slice_clamped(file).to_vec())?;
    if prefix_length > file.len() as u64 {
        reader.input().set_size(file.len() as u64);
    }
    run_parser(&mut reader, file.len() as u64, |range| Ok(range.slice_clamped(file).to_vec()))
}

#[test]
fn the_header_does_not_depend_on_the_length_of_the_first_read() {
    for file in read_fixtures() {
        let expected = parse_file(&file, 1 << 20);
        for prefix_length in 1..file.len().min(1500) {
            assert_eq!(parse_file(&file, prefix_length as u64), expected);
        }
    }
}

#[test]
fn a_corrupt_file_never_panics_or_yields_a_range_outside_the_file() {
    let mut rng = fastrand::Rng::with_seed(1);
    for original in read_fixtures() {
        for _ in 0..400 {
            let mut file = original.clone();
            let start = rng.usize(..file.len());
            let end = file.len().min(start + rng.usize(1..9));
            let byte = [0, 0xFF, rng.u8(..)][rng.usize(..3)];
            file[start..end].fill(byte);
            let Ok(header) = parse_file(&file, 1 << 20) else { continue };
            assert!(
                header.entries.iter().all(|entry| entry.storage.offset + entry.storage.length <= file.len() as u64)
            );
            if let Metadata::Gguf(metadata) = &header.metadata {
                for pair in &metadata.pairs {
                    let mut value = metadata.bytes[pair.range.clone()].to_vec();
                    if metadata.is_big_endian {
                        gguf::convert_to_little_endian(&mut value).unwrap();
                    }
                    gguf::decode_value(&value).unwrap();
                }
            }
        }
    }
}

#[test]
fn the_safetensors_crate_reads_every_dtype_that_is_written() {
    let create_spec = |dtype: &crate::tensor::DType| TensorSpec {
        bytes: None,
        name: format!("\"{dtype}\n"),
        dtype: dtype.name().into(),
        shape: vec![2, 4],
    };
    let is_writable = |spec: &TensorSpec| safetensors::encode_header(std::slice::from_ref(spec), &[]).is_ok();
    let specs: Vec<_> = crate::tensor::DType::ALL.iter().map(create_spec).filter(is_writable).collect();
    assert_eq!(specs.len(), 22);
    let get_byte_length = |spec: &TensorSpec| {
        ElementType::from_name(&spec.dtype).unwrap().compute_byte_length(&spec.shape).unwrap() as usize
    };
    let mut file = safetensors::encode_header(&specs, &[("k".into(), "é".into())]).unwrap();
    for (index, spec) in (0..).zip(&specs) {
        file.extend(vec![index; get_byte_length(spec)]);
    }
    let reference = ::safetensors::SafeTensors::deserialize(&file).unwrap();
    for (index, spec) in (0..).zip(&specs) {
        let view = reference.tensor(&spec.name).unwrap();
        assert_eq!((view.shape(), view.data()), (&[2, 4][..], &vec![index; get_byte_length(spec)][..]));
    }
}
