//! Generates the functions through which a kernel loads and stores its operands, as scalars or as vec4s.
//!
//! Types narrower than 32 bits are packed into words. A vec4 load may extend past the end of its axis. WebGPU keeps
//! such a load inside the buffer, and the kernel must mask the extra components, which can hold any value or NaN.

use super::builder::{ShaderBuilder, join_components, wgsl};
use super::layout::{has_aligned_rows, is_multiple, merge_axes};
use super::scalar::{ScalarType, format_pack, format_unpack};
use super::variant::SCRATCH_BUFFER;
use crate::graph::SymInt;
use crate::graph::plan::{Step, View};
use crate::tensor::DType;

/// Returns the WGSL array element type that holds four consecutive elements of `view`, if one access can reach them.
fn find_vec4_storage_type(view: &View, stride: &SymInt, is_aligned: bool) -> Option<&'static str> {
    match view.dtype.bits() {
        _ if !(is_aligned && stride.equals_constant(1) && is_multiple(&view.offset, 4)) => None,
        8 => Some("u32"),
        16 => Some("vec2u"),
        32 => ScalarType::from_dtype(view.dtype).map(ScalarType::vec4_name),
        _ => None,
    }
}

impl ShaderBuilder<'_> {
    /// Defines `get_NAME_offset(index)`, which maps a row-major index in `shape` to an offset with `strides`.
    pub fn define_offset_function(&mut self, name: &str, shape: &[SymInt], strides: &[SymInt]) {
        let axes = merge_axes(shape, strides);
        wgsl!(self, "fn get_{name}_offset(index: u32) -> u32 {{\nvar outer_index = index;\nvar offset = 0u;");
        for (size, stride) in axes[1..].iter().rev() {
            let size = self.format_size(&size.maximum(1));
            let stride = self.format_size(stride);
            wgsl!(self, "offset += outer_index % {size} * {stride};\nouter_index /= {size};");
        }
        let stride = self.format_size(&axes[0].1);
        wgsl!(self, "return offset + outer_index * {stride}; }}");
    }

    /// Binds each chunk of the buffer of `view` as an array of `storage_type`, and defines `fetch_NAME(index)`, which
    /// indexes their concatenation.
    pub fn bind_input(&mut self, name: &str, view: &View, storage_type: &str, storage_bytes: usize) {
        let chunk_count = self.target.count_chunks(view.buffer);
        for chunk_index in 0..chunk_count {
            self.inputs.push((view.buffer, chunk_index));
            let binding = self.inputs.len() + 1;
            wgsl!(self, "@group(0) @binding({binding}) var<storage> {name}_{chunk_index}: array<{storage_type}>;");
        }
        let chunk_length = self.target.limits.max_chunk_bytes() / storage_bytes as u64;
        wgsl!(self, "fn fetch_{name}(index: u32) -> {storage_type} {{");
        for chunk_index in (1..chunk_count as u64).rev() {
            let start = chunk_index * chunk_length;
            wgsl!(self, "if index >= {start}u {{ return {name}_{chunk_index}[index - {start}u]; }}");
        }
        wgsl!(self, "return {name}_0[index]; }}");
    }

    /// Defines `load_NAME(offset)`, which returns the element at `offset` from the first element of `view`.
    pub fn define_scalar_load(&mut self, name: &str, view: &View) -> Option<()> {
        let scalar_type = ScalarType::from_dtype(view.dtype)?.name();
        let bits = view.dtype.bits();
        let base = self.format_size(&view.offset);
        self.bind_input(name, view, if bits < 32 { "u32" } else { scalar_type }, bits.max(32) / 8);
        let value = match 32 / bits {
            0 | 1 => format!("fetch_{name}(index)"),
            per_word => {
                let word = format!("fetch_{name}(index / {per_word}u) >> (index % {per_word}u * {bits}u)");
                format_unpack(view.dtype, &word)
            }
        };
        wgsl!(self, "fn load_{name}(offset: u32) -> {scalar_type} {{ let index = {base} + offset; return {value}; }}");
        Some(())
    }

    /// Defines `load_NAME(offset)`, which returns four elements that start at `offset` and are `stride` apart.
    /// `is_aligned` asserts that `offset` is always a multiple of four.
    pub fn define_vec4_load(&mut self, name: &str, view: &View, stride: &SymInt, is_aligned: bool) -> Option<()> {
        let vec4_type = ScalarType::from_dtype(view.dtype)?.vec4_name();
        let bits = view.dtype.bits();
        let storage_type = find_vec4_storage_type(view, stride, is_aligned);
        // The hardware conversion need not preserve NaN or infinity, so only matmul and convolution weights use it.
        let is_native_f16 = self.target.features.has_f16 && self.target.half_dtypes[view.buffer] == Some(DType::F16);
        let body = if storage_type.is_some() && is_native_f16 {
            self.enable_extension("f16");
            self.bind_input(name, view, "vec4<f16>", 8);
            format!("return vec4f(fetch_{name}(({} + offset) / 4u));", self.format_size(&view.offset))
        } else if let Some(storage_type) = storage_type {
            self.bind_input(name, view, storage_type, bits / 2);
            let unpack = |word: String| format_unpack(view.dtype, &word);
            let components = match bits {
                8 => join_components(|index| unpack(format!("bits >> {}u", index * 8))),
                16 => join_components(|index| unpack(format!("bits[{}] >> {}u", index / 2, index % 2 * 16))),
                _ => "bits".into(),
            };
            let base = self.format_size(&view.offset);
            format!("let bits = fetch_{name}(({base} + offset) / 4u); return {vec4_type}({components});")
        } else {
            self.define_scalar_load(&format!("{name}_scalar"), view)?;
            let components = join_components(|index| format!("load_{name}_scalar(offset + {index}u * stride)"));
            format!("let stride = {}; return {vec4_type}({components});", self.format_size(stride))
        };
        wgsl!(self, "fn load_{name}(offset: u32) -> {vec4_type} {{ {body} }}");
        Some(())
    }

    /// [`Self::define_vec4_load`] for loads along `axis` that start at multiples of four on that axis.
    pub fn define_axis_load(&mut self, name: &str, view: &View, axis: usize) -> Option<()> {
        self.define_vec4_load(name, view, &view.strides[axis], has_aligned_rows(view, axis))
    }

    /// Defines `load_NAME(index)`, which returns four elements from a row-major `index` that is a multiple of four.
    pub fn define_row_major_load(&mut self, name: &str, view: &View) -> Option<()> {
        let vec4_type = ScalarType::from_dtype(view.dtype)?.vec4_name();
        let axes = merge_axes(&view.shape, &view.strides);
        let ((inner_size, inner_stride), outer_axes) = axes.split_last()?;
        self.define_offset_function(name, &view.shape, &view.strides);
        let value = if outer_axes.is_empty() || is_multiple(inner_size, 4) {
            let is_aligned = outer_axes.iter().all(|(_, stride)| is_multiple(stride, 4));
            self.define_vec4_load(&format!("{name}_vec4"), view, inner_stride, is_aligned)?;
            format!("load_{name}_vec4(get_{name}_offset(index))")
        } else {
            self.define_scalar_load(&format!("{name}_scalar"), view)?;
            let components =
                join_components(|component| format!("load_{name}_scalar(get_{name}_offset(index + {component}u))"));
            format!("{vec4_type}({components})")
        };
        wgsl!(self, "fn load_{name}(index: u32) -> {vec4_type} {{ return {value}; }}");
        Some(())
    }

    /// Binds the buffer that the shader's prepass wrote as `scratch`, an array of `storage_type`.
    pub fn bind_scratch(&mut self, storage_type: &str) {
        self.inputs.push((SCRATCH_BUFFER, 0));
        wgsl!(self, "@group(0) @binding({}) var<storage> scratch: array<{storage_type}>;", self.inputs.len() + 1);
    }

    /// Binds the buffer that the shader writes as `output`, an array of `storage_type`.
    pub fn bind_output(&mut self, storage_type: &str) {
        wgsl!(self, "@group(0) @binding(1) var<storage, read_write> output: array<{storage_type}>;");
    }

    /// Defines `store_output(offset, value)` and `load_output(offset)`.
    pub fn define_scalar_store(&mut self, view: &View) -> Option<()> {
        let scalar_type = ScalarType::from_dtype(view.dtype)?.name();
        let bits = view.dtype.bits();
        let index = format!("({} + offset)", self.format_size(&view.offset));
        let (prologue, load, store) = if bits < 32 {
            // Other threads write the remaining bits of the word.
            self.bind_output("atomic<u32>");
            let per_word = 32 / bits;
            let mask = (1u32 << bits) - 1;
            let value = format_pack(view.dtype, "value");
            (
                format!("let word = {index} / {per_word}u; let shift = {index} % {per_word}u * {bits}u;"),
                format_unpack(view.dtype, "atomicLoad(&output[word]) >> shift"),
                format!("atomicAnd(&output[word], ~({mask}u << shift)); atomicOr(&output[word], {value} << shift);"),
            )
        } else {
            self.bind_output(scalar_type);
            (format!("let index = {index};"), "output[index]".into(), "output[index] = value;".into())
        };
        wgsl!(self, "fn store_output(offset: u32, value: {scalar_type}) {{ {prologue} {store} }}");
        wgsl!(self, "fn load_output(offset: u32) -> {scalar_type} {{ {prologue} return {load}; }}");
        Some(())
    }

    /// Defines `store_vec4(offset, values)` for consecutive elements from an `offset` that is a multiple of four.
    /// Returns `None`, and defines nothing, if one access cannot store them.
    fn define_vec4_store(&mut self, view: &View) -> Option<()> {
        let storage_type = find_vec4_storage_type(view, &1.into(), true)?;
        let vec4_type = ScalarType::from_dtype(view.dtype)?.vec4_name();
        let pack = |component: usize| format_pack(view.dtype, &format!("values[{component}]"));
        let value = match view.dtype.bits() {
            8 => format!("{} | ({} << 8u) | ({} << 16u) | ({} << 24u)", pack(0), pack(1), pack(2), pack(3)),
            16 => format!("vec2u({} | ({} << 16u), {} | ({} << 16u))", pack(0), pack(1), pack(2), pack(3)),
            _ => "values".into(),
        };
        self.bind_output(storage_type);
        let base = self.format_size(&view.offset);
        wgsl!(self, "fn store_vec4(offset: u32, values: {vec4_type}) {{ output[({base} + offset) / 4u] = {value}; }}");
        Some(())
    }

    /// Defines `store_row_major(index, values)`, the counterpart of [`Self::define_row_major_load`]. It discards
    /// components past the end of `view`.
    pub fn define_row_major_store(&mut self, view: &View) -> Option<()> {
        let vec4_type = ScalarType::from_dtype(view.dtype)?.vec4_name();
        let axes = merge_axes(&view.shape, &view.strides);
        let ((inner_size, inner_stride), outer_axes) = axes.split_last()?;
        let element_count = SymInt::product(&view.shape);
        // Buffers are padded to a multiple of four elements, so the last store cannot overwrite other data.
        let fills_buffer = view.is_dense() && element_count == self.target.plan.buffers[view.buffer].ty.numel();
        let is_aligned = inner_stride.equals_constant(1)
            && is_multiple(inner_size, 4)
            && outer_axes.iter().all(|(_, stride)| is_multiple(stride, 4));
        self.define_offset_function("output", &view.shape, &view.strides);
        let body = if (fills_buffer || is_aligned) && self.define_vec4_store(view).is_some() {
            "store_vec4(get_output_offset(index), values);".into()
        } else {
            self.define_scalar_store(view)?;
            self.add_params([("output_length", &element_count)]);
            let format_store = |component| {
                let store = format!("store_output(get_output_offset(index + {component}u), values[{component}]);");
                format!("if index + {component}u < params.output_length {{ {store} }}")
            };
            [0, 1, 2, 3].map(format_store).join("\n")
        };
        wgsl!(self, "fn store_row_major(index: u32, values: {vec4_type}) {{ {body} }}");
        Some(())
    }

    /// Defines `store_with_epilogue(row, column, results, count)`, which applies the epilogue of `step` to four
    /// `results` of `result_dtype` and stores the first `count` in the step's float32 or int32 output. `column` must be
    /// a multiple of four plus a multiple of `group_width`.
    pub fn define_epilogue_store(&mut self, step: &Step, result_dtype: DType, group_width: &SymInt) -> Option<()> {
        let output = &step.outputs[0];
        let is_aligned = is_multiple(group_width, 4);
        let mut values = "results".to_owned();
        if let Some(epilogue) = &step.epilogue {
            for (index, extra) in step.extras.iter().enumerate() {
                self.define_vec4_load(&format!("extra{index}"), extra, &extra.strides[1], is_aligned)?;
                let row_stride = self.format_size(&extra.strides[0]);
                let column_stride = self.format_size(&extra.strides[1]);
                values += &format!(", load_extra{index}(row * {row_stride} + column * {column_stride})");
            }
            let input_dtypes: Vec<DType> =
                [result_dtype].into_iter().chain(step.extras.iter().map(|extra| extra.dtype)).collect();
            self.define_program(epilogue, &input_dtypes)?;
            values = format!("evaluate_program({values})");
        }
        let store = if is_aligned && self.define_vec4_store(output).is_some() {
            "store_vec4(offset, values);".into()
        } else {
            self.define_scalar_store(output)?;
            let format_store =
                |index| format!("if count > {index}u {{ store_output(offset + {index}u, values[{index}]); }}");
            [0, 1, 2, 3].map(format_store).join("\n")
        };
        self.add_params([("output_width", output.shape.last()?)]);
        let vec4_type = ScalarType::from_dtype(result_dtype)?.vec4_name();
        wgsl!(self, "fn store_with_epilogue(row: u32, column: u32, results: {vec4_type}, count: u32) {{");
        wgsl!(self, "let offset = row * params.output_width + column;\nlet values = {values};\n{store} }}");
        Some(())
    }
}
