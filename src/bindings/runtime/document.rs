//! Reads, edits and writes ONNX models. Every function takes the model's encoded header, which JavaScript holds.

use wasm_bindgen::prelude::*;

use crate::bindings::source::supply_bytes;
use crate::bindings::{from_js, to_js};
use crate::cpu::evaluate_constant;
use crate::onnx::{CustomOperators, Document, ImportOptions, ModelLayout, ValueInfo};
use crate::source::Parser;
use crate::{Result, error};

#[wasm_bindgen(typescript_custom_section)]
const TYPES: &str = r"
export interface ShapeRules { names: string[]; apply(node: CustomNode): ResultType[] | string }
export type HostImportOptions = ImportOptions & { custom?: ShapeRules };
";

#[wasm_bindgen]
extern "C" {
    #[wasm_bindgen(typescript_type = "HostImportOptions")]
    pub type HostImportOptions;
    #[wasm_bindgen(method, getter)]
    fn custom(options: &HostImportOptions) -> Option<ShapeRules>;

    type ShapeRules;
    #[wasm_bindgen(method, getter)]
    fn names(rules: &ShapeRules) -> Vec<String>;
    /// Returns the output types, or an error message. It does not throw.
    #[wasm_bindgen(method)]
    fn apply(rules: &ShapeRules, node: JsValue) -> JsValue;
}

impl HostImportOptions {
    pub fn read(self) -> Result<ImportOptions> {
        let custom = self.custom().map(|rules| {
            CustomOperators::new(rules.names(), move |node| {
                let result = rules.apply(to_js(node));
                match result.as_string() {
                    Some(message) => Err(error!(InvalidArgument, "{message}")),
                    None => from_js("the result of the shape rule", result),
                }
            })
        });
        Ok(ImportOptions { custom: custom.unwrap_or_default(), ..from_js("the compile options", self.into())? })
    }
}

/// See [`crate::onnx::ModelHeaderParser`].
#[wasm_bindgen]
pub struct ModelHeaderParser(crate::onnx::ModelHeaderParser);

#[wasm_bindgen]
impl ModelHeaderParser {
    #[wasm_bindgen(constructor)]
    pub fn new(#[wasm_bindgen(unchecked_param_type = "Limits")] limits: JsValue) -> Result<Self> {
        Ok(Self(crate::onnx::ModelHeaderParser::new(&from_js("limits", limits)?)))
    }

    /// See [`supply_bytes`].
    pub fn supply(&mut self, offset: f64, bytes: Vec<u8>, file_size: Option<f64>) -> Result<()> {
        supply_bytes(self.0.input(), offset, bytes, file_size)
    }

    /// See [`Parser::advance`].
    #[wasm_bindgen(unchecked_return_type = "ParseStep<Uint8Array>")]
    pub fn advance(&mut self) -> Result<JsValue> {
        Ok(to_js(&self.0.advance()?.map(serde_bytes::ByteBuf::from)))
    }
}

/// See [`Document::info`].
#[wasm_bindgen(js_name = getModelInfo, unchecked_return_type = "ModelInfo")]
pub fn get_model_info(header: &[u8]) -> Result<JsValue> {
    Ok(to_js(&Document::decode(header)?.info()))
}

/// See [`Document::listing`].
#[wasm_bindgen(js_name = listModel, unchecked_return_type = "Listing")]
pub fn list_model(header: &[u8]) -> Result<JsValue> {
    Ok(to_js(&Document::decode(header)?.listing()))
}

/// See [`Document::create`].
#[wasm_bindgen(js_name = createModel)]
pub fn create_model(name: &str, opset: i32) -> Result<Vec<u8>> {
    Ok(Document::create(name, opset.into())?.encode())
}

/// See [`Document::edit`].
#[wasm_bindgen(js_name = editModel)]
pub fn edit_model(header: &[u8], #[wasm_bindgen(unchecked_param_type = "Edits")] edits: JsValue) -> Result<Vec<u8>> {
    Ok(Document::decode(header)?.edit(from_js("the edits", edits)?)?.encode())
}

/// See [`Document::convert_opset`].
#[wasm_bindgen(js_name = convertOpset)]
pub fn convert_opset(header: &[u8], opset: i32, options: HostImportOptions) -> Result<Vec<u8>> {
    Ok(Document::decode(header)?.convert_opset(opset.into(), &options.read()?, evaluate_constant)?.encode())
}

/// See [`Document::extract`].
#[wasm_bindgen(js_name = extractModel)]
pub fn extract_model(
    header: &[u8],
    inputs: Option<Vec<String>>,
    outputs: Vec<String>,
    options: HostImportOptions,
) -> Result<Vec<u8>> {
    Ok(Document::decode(header)?.extract(inputs.as_deref(), &outputs, &options.read()?, evaluate_constant)?.encode())
}

/// See [`Document::infer_shapes`]. Also returns the updated header.
#[wasm_bindgen(js_name = inferShapes, unchecked_return_type = "[Uint8Array, ValueInfo[]]")]
pub fn infer_shapes(header: &[u8], options: HostImportOptions) -> Result<JsValue> {
    let mut document = Document::decode(header)?;
    let values = document.infer_shapes(&options.read()?, evaluate_constant)?;
    Ok(to_js(&(serde_bytes::Bytes::new(&document.encode()), values)))
}

/// See [`Document::validate`].
#[wasm_bindgen(js_name = validateModel)]
pub fn validate_model(header: &[u8], options: HostImportOptions) -> Result<()> {
    Document::decode(header)?.validate(&options.read()?, evaluate_constant)
}

/// See [`Document::finish`].
#[wasm_bindgen(js_name = finishModel)]
pub fn finish_model(header: &[u8], options: HostImportOptions) -> Result<Vec<u8>> {
    Ok(Document::decode(header)?.finish(&options.read()?, evaluate_constant)?.encode())
}

/// See [`Document::export`].
#[wasm_bindgen(js_name = exportModel)]
pub fn export_model(
    header: &[u8],
    options: HostImportOptions,
    #[wasm_bindgen(unchecked_param_type = "readonly ValueInfo[]")] outputs: JsValue,
) -> Result<Vec<u8>> {
    let outputs: Vec<ValueInfo> = from_js("the outputs", outputs)?;
    Ok(Document::decode(header)?.export(&options.read()?, &outputs, evaluate_constant)?.encode())
}

/// See [`ModelLayout::new`].
#[wasm_bindgen(js_name = layOutModel, unchecked_return_type = "ModelLayout")]
pub fn lay_out_model(header: &[u8], threshold: f64, location: Option<String>) -> Result<JsValue> {
    Ok(to_js(&ModelLayout::new(header, threshold as u64, location.as_deref())?))
}
