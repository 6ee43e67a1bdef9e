//! A weight matrix in any layout: how it is packed, multiplied by panels, and decoded by columns.

use std::ops::Range;

use wide::{f32x4, i32x4};

use super::activations::ActivationFormat;
use super::float_kernels::{decode_half_panel, multiply_float_panel, multiply_half_row, transpose_rows};
use super::integer_kernels::{PanelWords, TILE_ROWS};
use super::integer_panels::{ByteDot, IntegerKernels, LhsRows, Segment};
use super::repack::{IntegerFormat, PANEL_COLUMNS, SEGMENT_LEN, interleave_fields};
use super::rows::decode_range;
use super::scales::{PanelFloats, STREAM_COUNT, StreamFloats, decode_scales};
use crate::Result;
use crate::cpu::context::KernelContext;
use crate::cpu::scratch::{Scratch, scratch_size_of};
use crate::cpu::tasks::get_chunk;
use crate::graph::plan::Step;
use crate::graph::{Kernel, MAX_PROJECTION_MATRICES, WeightFormat};
use crate::tensor::simd::create_array;
use crate::tensor::{AlignedBytes, DType};

/// The number of `k` indices of a float32 panel, which fits in the L1 cache. It is a multiple of every block size.
const FLOAT_SEGMENT_LEN: usize = 512;
const MAX_SEGMENT_BLOCKS: usize = SEGMENT_LEN / 16;

/// For each matrix operand of a step, in order, whether [`pack_matrix`] has packed it.
pub type PackedOperands = [bool; MAX_PROJECTION_MATRICES];

/// The encoding of a matrix, and its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixLayout {
    pub format: WeightFormat,
    /// The number of elements in each stored row.
    pub k: usize,
    /// The number of stored rows, which are the columns of the matmul.
    pub column_count: usize,
}

impl MatrixLayout {
    fn get_row_bytes(self) -> usize {
        self.format.get_row_bytes(self.k as u64).expect("the graph builder checks the row size") as usize
    }

    #[inline]
    pub fn get_panel_count(self) -> usize {
        self.column_count.div_ceil(PANEL_COLUMNS)
    }
}

/// Returns the layout of the operand `operand_index` of `step`, if the step reads it as a weight matrix.
pub fn find_matrix_layout(step: &Step, operand_index: usize) -> Option<MatrixLayout> {
    let (formats, activations) = match &step.kernel {
        Kernel::MatMulQuantized(projection) => (&projection.formats[..], &step.inputs[0]),
        Kernel::GatherQuantized(format) => (std::slice::from_ref(format), &step.outputs[0]),
        _ => return None,
    };
    let format = *formats.get(operand_index.checked_sub(1)?)?;
    let matrix = step.inputs[operand_index].to_constant_operand().filter(|matrix| matrix.offset == 0)?;
    Some(MatrixLayout { format, k: activations.shape.last()?.as_constant()? as usize, column_count: matrix.shape[0] })
}

/// Packs the rows in `data` in place, and returns whether the matrix has a packed layout. The last panel is padded.
pub fn pack_matrix(layout: MatrixLayout, data: &mut AlignedBytes) -> Result<bool> {
    let row_bytes = layout.get_row_bytes();
    let integer_format = match layout.format {
        _ if data.is_empty() || data.len() != layout.column_count * row_bytes => return Ok(false),
        source if let Some(format) = IntegerFormat::new(source) => Some(format),
        WeightFormat::Float(DType::BF16) => None,
        WeightFormat::Float(DType::F16) if are_finite_halves(data.elements()) => None,
        _ => return Ok(false),
    };
    let mut rows = AlignedBytes::zeroed(PANEL_COLUMNS as u64 * row_bytes as u64)?;
    data.grow(layout.get_panel_count() as u64 * rows.len() as u64)?;
    for panel in data.chunks_exact_mut(rows.len()) {
        rows.copy_from_slice(panel);
        pack_panel(integer_format, layout.k, &rows, bytemuck::cast_slice_mut(panel));
    }
    Ok(true)
}

fn are_finite_halves(halves: &[u16]) -> bool {
    #[inline(never)]
    fn are_finite(halves: &[u16]) -> bool {
        halves.iter().fold(0, |max, half| max.max(half & 0x7c00)) < 0x7c00
    }
    // Short calls let V8 replace its baseline code.
    halves.chunks(1 << 14).all(are_finite)
}

/// Packs 8 `rows` of `format`, or else of 16-bit floats.
#[inline(never)]
fn pack_panel(format: Option<IntegerFormat>, k: usize, rows: &[u8], panel: &mut [i32x4]) {
    let row_bytes = rows.len() / PANEL_COLUMNS;
    let segment_len = format.map_or(k, |format| format.get_packed_len(SEGMENT_LEN));
    for (index, segment) in panel.chunks_mut(segment_len).enumerate() {
        // Each vector of a panel holds 2 bytes of each row.
        let rows = create_array(|row| &rows[row * row_bytes + 2 * index * segment_len..][..2 * segment.len()]);
        match format {
            Some(format) => format.pack_segment(&rows, segment),
            None => interleave_fields(&rows, 2 * k, 0..0, segment),
        }
    }
}

/// The temporary memory of one task.
pub struct MatrixBuffers<'a> {
    scales: &'a mut [StreamFloats],
    offsets: &'a mut [StreamFloats],
    /// Unpacked quants, or decoded rows followed by their transpose.
    panel: &'a mut [PanelWords],
}

impl<'a> MatrixBuffers<'a> {
    const PANEL_LEN: usize = FLOAT_SEGMENT_LEN + SEGMENT_LEN;

    pub fn get_scratch_size() -> u64 {
        2 * scratch_size_of::<StreamFloats>(MAX_SEGMENT_BLOCKS as u64)
            + scratch_size_of::<PanelWords>(Self::PANEL_LEN as u64)
    }

    pub fn new(scratch: &mut Scratch<'a>) -> Self {
        MatrixBuffers {
            scales: scratch.take(MAX_SEGMENT_BLOCKS),
            offsets: scratch.take(MAX_SEGMENT_BLOCKS),
            panel: scratch.take(Self::PANEL_LEN),
        }
    }
}

#[derive(Clone, Copy)]
enum Storage {
    Integer(IntegerFormat, IntegerKernels),
    /// Like `Integer`, but the weights are dequantized and multiplied as float32. The kernels are those of int16.
    Dequantized(IntegerFormat, IntegerKernels),
    Half(DType),
    Rows,
}

/// A weight matrix with the kernels that read it.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    pub layout: MatrixLayout,
    bytes: &'a [u8],
    row_bytes: usize,
    storage: Storage,
}

impl<'a> Matrix<'a> {
    /// Without `byte_dot`, no integer kernel is used, and the activations stay float32.
    pub fn new(layout: MatrixLayout, bytes: &'a [u8], is_packed: bool, byte_dot: Option<ByteDot>) -> Self {
        let storage = match layout.format {
            _ if !is_packed => Storage::Rows,
            WeightFormat::Float(dtype) => Storage::Half(dtype),
            source => {
                let format = IntegerFormat::new(source).expect("the matrix is packed");
                match byte_dot {
                    Some(byte_dot) => Storage::Integer(format, IntegerKernels::new(format, byte_dot)),
                    None => Storage::Dequantized(format, IntegerKernels::new(format, ByteDot::Unavailable)),
                }
            }
        };
        Matrix { layout, bytes, row_bytes: layout.get_row_bytes(), storage }
    }

    /// Returns matrix `index` of a call, whose rows have `k` elements of `format`.
    pub fn from_operand(
        context: &KernelContext<'a>,
        index: usize,
        format: WeightFormat,
        k: usize,
        packed: PackedOperands,
        byte_dot: Option<ByteDot>,
    ) -> Self {
        let operand = &context.call.inputs[1 + index];
        let bytes = &context.buffers.bytes(operand.buffer)[operand.offset..];
        Matrix::new(MatrixLayout { format, k, column_count: operand.shape[0] }, bytes, packed[index], byte_dot)
    }

    /// The size of a panel in bytes.
    #[inline]
    pub fn get_panel_bytes(&self) -> usize {
        PANEL_COLUMNS * self.row_bytes
    }

    /// The encoding of the activations that this matrix multiplies, or `None` for float32.
    #[inline]
    pub fn get_activation_format(&self) -> Option<ActivationFormat> {
        match self.storage {
            Storage::Integer(_, kernels) => Some(kernels.activation_format),
            _ => None,
        }
    }

    #[inline]
    fn get_packed_panel(&self, panel_index: usize) -> &'a [i32x4] {
        bytemuck::cast_slice(&self.bytes[panel_index * self.get_panel_bytes()..][..self.get_panel_bytes()])
    }

    #[inline]
    fn split_k(&self, segment_len: usize) -> impl Iterator<Item = Range<usize>> {
        let k = self.layout.k;
        (0..k.div_ceil(segment_len)).map(move |index| get_chunk(index, segment_len, k))
    }

    fn decode_stored_row(&self, column: usize, k_range: Range<usize>, values: &mut [f32]) {
        decode_range(self.layout.format, &self.bytes[column * self.row_bytes..][..self.row_bytes], k_range, values);
    }

    /// Writes the products of up to [`STREAM_COUNT`] panels and each row of `lhs` to that row's element of `totals`.
    #[inline(never)]
    pub fn multiply_panels(
        &self,
        panel_indices: &[usize],
        lhs: LhsRows<'_>,
        buffers: &mut MatrixBuffers<'_>,
        totals: &mut [StreamFloats],
    ) {
        bytemuck::fill_zeroes(totals);
        let panel_count = panel_indices.len();
        let get_panels = || create_array(|stream| self.get_packed_panel(panel_indices[stream.min(panel_count - 1)]));
        match &self.storage {
            Storage::Integer(format, kernels) => {
                let panels = get_panels();
                for k_range in self.split_k(SEGMENT_LEN) {
                    let segment = read_segment(format, &panels, panel_count, k_range, buffers.scales, buffers.offsets);
                    kernels.multiply_segment(segment, lhs, buffers.panel, totals);
                }
            }
            Storage::Half(dtype) if totals.len() < TILE_ROWS => {
                for (row, totals) in bytemuck::cast_slice(lhs.words).chunks(lhs.row_words).zip(totals) {
                    multiply_half_row(*dtype, &get_panels(), row, totals);
                }
            }
            _ => {
                let is_dequantized = matches!(self.storage, Storage::Dequantized(..));
                for (stream, &panel_index) in panel_indices.iter().enumerate() {
                    for k_range in self.split_k(if is_dequantized { SEGMENT_LEN } else { FLOAT_SEGMENT_LEN }) {
                        let panel = self.decode_float_panel(panel_index, k_range.clone(), buffers);
                        multiply_float_panel(
                            panel,
                            bytemuck::cast_slice(&lhs.words[k_range.start..]),
                            lhs.row_words,
                            stream,
                            totals,
                        );
                    }
                }
            }
        }
    }

    /// Decodes `k_range` of a panel. For `Dequantized` storage, the range must be a whole segment.
    fn decode_float_panel<'b>(
        &self,
        panel_index: usize,
        k_range: Range<usize>,
        buffers: &'b mut MatrixBuffers<'_>,
    ) -> &'b [PanelFloats] {
        let (staging, panel) = buffers.panel.split_at_mut(FLOAT_SEGMENT_LEN);
        let panel = bytemuck::cast_slice_mut(&mut panel[..k_range.len()]);
        match &self.storage {
            Storage::Half(dtype) => decode_half_panel(*dtype, &self.get_packed_panel(panel_index)[k_range], panel),
            Storage::Dequantized(format, kernels) => {
                let panels = [self.get_packed_panel(panel_index); STREAM_COUNT];
                let segment = read_segment(format, &panels, 1, k_range, buffers.scales, buffers.offsets);
                let groups = &mut staging[..panel.len() / 4];
                kernels.unpack_planes(segment.planes[0], groups);
                dequantize_groups(format, groups, &segment, panel);
            }
            Storage::Rows => {
                let rows: &mut [f32] = bytemuck::cast_slice_mut(staging);
                for (lane, values) in rows.chunks_exact_mut(k_range.len()).take(PANEL_COLUMNS).enumerate() {
                    let column = (panel_index * PANEL_COLUMNS + lane).min(self.layout.column_count - 1);
                    self.decode_stored_row(column, k_range.clone(), values);
                }
                transpose_rows(rows, panel);
            }
            Storage::Integer(..) => unreachable!("the matrix is multiplied as integers"),
        }
        panel
    }

    /// Decodes the stored row `column` into `values`. The matrix must have been created without a [`ByteDot`].
    pub fn decode_column(&self, column: usize, buffers: &mut MatrixBuffers<'_>, values: &mut [f32]) {
        if let Storage::Rows = self.storage {
            return self.decode_stored_row(column, 0..self.layout.k, values);
        }
        for k_range in self.split_k(SEGMENT_LEN) {
            let panel = self.decode_float_panel(column / PANEL_COLUMNS, k_range.clone(), buffers);
            let panel: &[[f32; PANEL_COLUMNS]] = bytemuck::cast_slice(panel);
            values[k_range].iter_mut().zip(panel).for_each(|(value, floats)| *value = floats[column % PANEL_COLUMNS]);
        }
    }
}

/// Writes the weights of the unpacked `groups` of the first panel of `segment` to `panel`.
fn dequantize_groups(format: &IntegerFormat, groups: &[PanelWords], segment: &Segment<'_>, panel: &mut [PanelFloats]) {
    let zero_point = i32x4::splat(format.zero_point);
    for (index, floats) in panel.iter_mut().enumerate() {
        let block_index = index >> format.block_len.trailing_zeros();
        for (half, floats) in floats.iter_mut().enumerate() {
            let quants = groups[index / 4][half] >> (index as u32 % 4 * 8) & i32x4::splat(0xff);
            let offsets = segment.offsets.get(block_index).map_or(f32x4::ZERO, |offsets| offsets[0][half]);
            *floats = (quants - zero_point).round_float() * segment.scales[block_index][0][half] + offsets;
        }
    }
}

/// Locates the segment `k_range` of `panels`, and decodes its scales and offsets into the buffers.
#[inline(always)]
fn read_segment<'a>(
    format: &IntegerFormat,
    panels: &[&'a [i32x4]; STREAM_COUNT],
    panel_count: usize,
    k_range: Range<usize>,
    scales: &'a mut [StreamFloats],
    offsets: &'a mut [StreamFloats],
) -> Segment<'a> {
    let headers_start = format.get_packed_len(k_range.start);
    let planes_start = headers_start + format.get_headers_len(k_range.len());
    let scales = &mut scales[..k_range.len() >> format.block_len.trailing_zeros()];
    let offsets = &mut offsets[..if format.has_offsets { scales.len() } else { 0 }];
    decode_scales(format.source, &create_array(|stream| &panels[stream][headers_start..planes_start]), scales, offsets);
    Segment { k_range, planes: create_array(|stream| &panels[stream][planes_start..]), panel_count, scales, offsets }
}
