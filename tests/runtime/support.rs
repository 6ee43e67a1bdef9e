//! Models from the ONNX fixtures, on a host whose reads can be counted and made to fail.

use std::cell::Cell;
use std::rc::Rc;

use tensorspan::cpu::{CpuBackend, evaluate_constant};
use tensorspan::graph::StoredRange;
use tensorspan::onnx::{ImportOptions, ModelHeaderParser, OnnxGraphSource};
use tensorspan::runtime::{BlockingHost, Model, WeightFiles, block_on};
use tensorspan::{Result, ensure};

pub fn get_fixture_path(name: &str) -> String {
    format!("{}/tests/onnx/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn read_json_fixture(name: &str) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(get_fixture_path(name)).unwrap()).unwrap()
}

pub fn create_options(weight_budget: Option<u64>) -> ImportOptions {
    ImportOptions { weight_budget, ..ImportOptions::default() }
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() < 2e-3, "element {index} is {actual}, expected {expected}");
    }
}

#[derive(Default)]
pub struct ReadLog {
    pub read_count: Cell<usize>,
    /// Reads fail once `read_count` has reached this.
    pub read_limit: Cell<Option<usize>>,
}

pub struct MemoryFile {
    contents: Vec<u8>,
    log: Rc<ReadLog>,
}

impl WeightFiles for MemoryFile {
    fn read_range(&self, _location: &str, range: StoredRange) -> Result<Vec<u8>> {
        ensure!(self.log.read_limit.get() != Some(self.log.read_count.get()), NetworkError, "the file is offline");
        self.log.read_count.update(|count| count + 1);
        Ok(self.contents[range.offset as usize..][..range.length as usize].to_vec())
    }
}

pub struct TestModel {
    pub host: BlockingHost<MemoryFile>,
    pub model: Model<OnnxGraphSource>,
    pub log: Rc<ReadLog>,
}

pub fn load_model(name: &str, options: ImportOptions) -> TestModel {
    let contents = std::fs::read(get_fixture_path(name)).unwrap();
    let header = ModelHeaderParser::parse_bytes(&contents, &options.limits).unwrap();
    let log = Rc::<ReadLog>::default();
    let host = BlockingHost::new(MemoryFile { contents, log: log.clone() }, None);
    let source = OnnxGraphSource::new(header, options, evaluate_constant);
    let compile_options = source.get_compile_options();
    let model = block_on(Model::load(&host, source, Box::new(CpuBackend::default()), compile_options)).unwrap();
    TestModel { host, model, log }
}
