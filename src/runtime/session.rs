//! The state of one sequence or batch that is being decoded, and the inputs that follow from it.

use std::rc::Rc;

use super::execute::Input;
use super::executor::SessionId;
use super::host::{Host, HostTensor};
use super::kv_cache::KvCache;
use super::plan_cache::PlanCache;
use super::source::DecoderSignature;
use super::staged::import_input;
use crate::graph::TOKEN_CAPACITY_STEP;
use crate::tensor::{AlignedBytes, CastOptions, DType, cast};
use crate::{Result, ensure, error};

/// Clears `values` and reserves `rows` rows of `width` tokens of `items_per_token`. The capacity grows in steps, so that
/// one more token rarely allocates.
fn reserve_rows<T>(values: &mut Vec<T>, rows: usize, width: usize, items_per_token: usize) -> Result<()> {
    values.clear();
    let capacity = rows
        .saturating_mul(width.div_ceil(TOKEN_CAPACITY_STEP).saturating_mul(TOKEN_CAPACITY_STEP))
        .saturating_mul(items_per_token);
    let create_error = |_| error!(OutOfMemory, "out of memory for a generated input of shape [{rows}, {width}]");
    values.try_reserve(capacity).map_err(create_error)
}

/// A `[batch, total]` attention mask.
#[derive(Default)]
struct Mask {
    /// 1 for a token that is attended to, and 0 for padding.
    values: Vec<u8>,
    width: usize,
}

impl Mask {
    /// Tokens and rows outside the mask are attended to.
    fn get(&self, row: usize, token: usize) -> u8 {
        self.values.get(row * self.width + token).copied().filter(|_| token < self.width).unwrap_or(1)
    }

    /// Becomes `source`, cut or extended to `rows` by `width`.
    fn resize_from(&mut self, source: &Mask, rows: usize, width: usize) -> Result<()> {
        reserve_rows(&mut self.values, rows, width, 1)?;
        self.width = width;
        self.values.extend((0..rows).flat_map(|row| (0..width).map(move |token| source.get(row, token))));
        Ok(())
    }
}

/// An input that the session computes when the caller omits it.
struct GeneratedInput {
    input: usize,
    dtype: DType,
    shape: Vec<usize>,
    bytes: Vec<u8>,
}

impl GeneratedInput {
    /// Converts `values`, whose Rust type is that of `source_dtype`.
    fn set_values<V: bytemuck::Pod>(&mut self, shape: &[usize], source_dtype: DType, values: &[V]) -> Result<()> {
        self.shape.clear();
        self.shape.extend_from_slice(shape);
        let (width, outer) = shape.split_last().expect("a generated input has an axis");
        reserve_rows(&mut self.bytes, outer.iter().product(), *width, self.dtype.bits().div_ceil(8))?;
        self.bytes.resize(self.dtype.packed_bytes(values.len() as u64).unwrap_or(0) as usize, 0);
        cast(
            source_dtype,
            bytemuck::cast_slice(values),
            self.dtype,
            &mut self.bytes,
            values.len(),
            CastOptions::default(),
        )
    }
}

/// Decodes one sequence or batch a step at a time. `T` is the host's tensor type.
///
/// [`super::Model::create_session`] creates it, and it is valid only with that model.
pub struct Session<T> {
    pub(super) id: SessionId,
    pub(super) cache: KvCache<T>,
    signature: Rc<DecoderSignature>,
    /// Whether a step has succeeded since the session was last empty.
    has_stepped: bool,
    /// The number of tokens that the cache held after the latest successful step or truncation.
    token_count: usize,
    /// The number of tokens that the model has removed from the cache, as a sliding window does.
    evicted_count: usize,
    /// For each row of the mask, how many of the evicted tokens were not padding.
    evicted_positions: Vec<i64>,
    /// The number of tokens that the cache holds after the step in progress, unless the model removes some.
    next_token_count: usize,
    mask: Mask,
    /// The mask of the step in progress, which replaces `mask` if the step succeeds.
    next_mask: Mask,
    /// For each input of the model, its value if it is one of [`DecoderSignature::persistent`].
    persistent: Vec<Option<T>>,
    generated: Vec<GeneratedInput>,
    scratch: Vec<i64>,
}

impl<T: HostTensor> Session<T> {
    pub(super) fn new(id: SessionId, signature: Rc<DecoderSignature>, input_types: &[(String, DType)]) -> Self {
        let generated =
            [signature.attention_mask, signature.position_ids, signature.cache_position, signature.use_cache_branch];
        let create_generated =
            |input: usize| GeneratedInput { input, dtype: input_types[input].1, shape: Vec::new(), bytes: Vec::new() };
        Session {
            id,
            cache: KvCache::new(id, &signature.cache, input_types),
            has_stepped: false,
            token_count: 0,
            evicted_count: 0,
            evicted_positions: Vec::new(),
            next_token_count: 0,
            mask: Mask::default(),
            next_mask: Mask::default(),
            persistent: input_types.iter().map(|_| None).collect(),
            generated: generated.into_iter().flatten().map(create_generated).collect(),
            scratch: Vec::new(),
            signature,
        }
    }

    /// The number of tokens that the cache holds.
    pub fn token_count(&self) -> usize {
        self.token_count
    }

    /// Discards all but the first `length` tokens, so that the next step continues from there.
    pub fn truncate(&mut self, length: usize) -> Result<()> {
        let current_length = self.token_count();
        ensure!(
            length <= current_length,
            InvalidArgument,
            "cannot truncate to {length} tokens: expected a length from 0 to {current_length}, which the session holds"
        );
        self.cache.roll_back();
        if length == 0 {
            self.has_stepped = false;
            self.evicted_count = 0;
            self.evicted_positions.clear();
            self.cache.clear_computed();
        } else if length < current_length {
            self.cache.truncate(length, current_length.saturating_add(self.evicted_count))?;
        }
        self.token_count = length;
        let row_count = self.mask.values.len().checked_div(self.mask.width).unwrap_or(0);
        self.next_mask.resize_from(&self.mask, row_count, length)?;
        std::mem::swap(&mut self.mask, &mut self.next_mask);
        Ok(())
    }

    /// Takes the caller's inputs for a step, and computes the ones that the session supplies.
    pub(super) async fn prepare_step<'a, H: Host<Tensor = T>>(
        &mut self,
        host: &H,
        plans: &mut PlanCache,
        get_provided: &dyn Fn(usize) -> Option<Input<'a, T>>,
        input_types: &[(String, DType)],
    ) -> Result<()>
    where
        T: 'a,
    {
        let other_inputs = (0..input_types.len()).filter(|&index| !self.is_managed(index));
        let mut candidates = self.signature.tokens.iter().copied().chain(other_inputs).chain(0..input_types.len());
        let tokens = candidates.find_map(get_provided);
        let tokens = tokens.ok_or_else(|| error!(MissingInput, "a step needs an input with the new tokens"))?;
        let [batch_size, new_count] = [0, 1].map(|axis| tokens.shape().get(axis).copied().unwrap_or(1));
        self.cache.roll_back();
        if !self.has_stepped {
            // A first step that failed may have initialized the cache for the wrong batch size.
            self.cache.clear_computed();
        }
        for (index, &(_, dtype)) in input_types.iter().enumerate() {
            let is_cached = self.cache.contains(index);
            if let Some(input) = get_provided(index).filter(|_| is_cached || self.signature.persistent.contains(&index))
            {
                let tensor = import_input(host, input, dtype, true)?;
                host.flush().await?;
                if is_cached {
                    self.cache.set_input(host, plans, index, tensor)?;
                    host.flush().await?;
                } else {
                    self.persistent[index] = Some(tensor);
                }
            }
        }
        self.cache.initialize(host, batch_size, input_types)?;

        let past_count = self.cache.token_count().unwrap_or(self.mask.width);
        self.next_token_count = past_count.saturating_add(new_count);
        let provided_mask =
            self.signature.attention_mask.and_then(|index| Some((get_provided(index)?, input_types[index].1)));
        match provided_mask.filter(|(mask, _)| mask.shape().len() == 2) {
            None => self.next_mask.resize_from(&self.mask, batch_size, self.next_token_count)?,
            Some((mask, dtype)) => {
                let provided = read_mask(host, mask, dtype).await?;
                self.next_mask.resize_from(&provided, batch_size, provided.width)?;
            }
        }
        self.generate_inputs(batch_size, past_count, new_count)
    }

    /// Whether the session caches, keeps or generates the input with this index.
    fn is_managed(&self, input: usize) -> bool {
        self.cache.contains(input)
            || self.signature.persistent.contains(&input)
            || self.generated.iter().any(|generated| generated.input == input)
    }

    /// Whether the caller's mask also covers the tokens that the cache has evicted.
    fn has_evicted_tokens_in_next_mask(&self) -> bool {
        self.next_mask.width > self.next_token_count
    }

    fn generate_inputs(&mut self, batch_size: usize, past_count: usize, new_count: usize) -> Result<()> {
        let has_evicted_tokens = self.has_evicted_tokens_in_next_mask();
        let Session { signature, next_mask: mask, scratch, evicted_positions, evicted_count, .. } = self;
        for generated in &mut self.generated {
            let input = Some(generated.input);
            if input == signature.attention_mask {
                generated.set_values(&[batch_size, mask.width], DType::U8, &mask.values)?;
            } else if input == signature.position_ids {
                let first_new = mask.width.saturating_sub(new_count);
                reserve_rows(scratch, batch_size, mask.width - first_new, 1)?;
                for (index, row) in mask.values.chunks(mask.width.max(1)).enumerate() {
                    let first_position =
                        evicted_positions.get(index).copied().filter(|_| !has_evicted_tokens).unwrap_or(0);
                    let positions = row.iter().scan(first_position, |attended_count, &value| {
                        Some(if value == 0 { 0 } else { std::mem::replace(attended_count, *attended_count + 1) })
                    });
                    scratch.extend(positions.skip(first_new));
                }
                let shape = [signature.position_stream_count.unwrap_or(1), batch_size, mask.width - first_new];
                let stream_length = scratch.len();
                (1..shape[0]).for_each(|_| scratch.extend_from_within(..stream_length));
                let first_axis = usize::from(signature.position_stream_count.is_none());
                generated.set_values(&shape[first_axis..], DType::I64, scratch)?;
            } else if input == signature.cache_position {
                reserve_rows(scratch, 1, new_count, 1)?;
                scratch.extend((past_count..past_count + new_count).map(|index| (index + *evicted_count) as i64));
                generated.set_values(&[new_count], DType::I64, scratch)?;
            } else {
                generated.set_values(&[1], DType::U8, &[u8::from(past_count > 0)])?;
            }
        }
        Ok(())
    }

    /// The session's value for an input that is not cached and that the caller omitted.
    pub(super) fn get_default_input(&self, input: usize) -> Option<Input<'_, T>> {
        let generated = self.generated.iter().find(|generated| generated.input == input);
        generated
            .map(|generated| Input::Bytes(&generated.shape, &generated.bytes))
            .or_else(|| self.persistent[input].as_ref().map(Input::Tensor))
    }

    pub(super) fn commit_step(&mut self) {
        let cached_count = self.cache.token_count().unwrap_or(self.next_token_count);
        self.evicted_count = self.evicted_count.saturating_add(self.next_token_count.saturating_sub(cached_count));
        if self.evicted_count > 0 {
            self.evict_mask_columns(cached_count);
        }
        std::mem::swap(&mut self.mask, &mut self.next_mask);
        self.has_stepped = true;
        self.token_count = self.cache.token_count().unwrap_or(self.mask.width);
    }

    /// Keeps the last `cached_count` columns of `next_mask`, and adds the others to `evicted_positions`.
    fn evict_mask_columns(&mut self, cached_count: usize) {
        if self.has_evicted_tokens_in_next_mask() {
            self.evicted_positions.clear();
        }
        let Mask { values, width } = &mut self.next_mask;
        let dropped_count = width.saturating_sub(cached_count);
        let rows = values.chunks((*width).max(1));
        self.evicted_positions.resize(rows.len(), 0);
        for (position, row) in self.evicted_positions.iter_mut().zip(rows) {
            *position += row[..dropped_count].iter().map(|&value| i64::from(value)).sum::<i64>();
        }
        let mut columns = (0..*width).cycle();
        values.retain(|_| columns.next() >= Some(dropped_count));
        *width -= dropped_count;
    }
}

/// Reads the caller's mask, which has two axes.
async fn read_mask<H: Host>(host: &H, input: Input<'_, H::Tensor>, dtype: DType) -> Result<Mask> {
    let tensor = import_input(host, input, dtype, false)?;
    let mut bytes = AlignedBytes::zeroed(tensor.count_bytes())?;
    host.read_tensor(&tensor, &mut bytes).await?;
    let [rows, width] = [0, 1].map(|axis| tensor.shape()[axis]);
    let mut values = Vec::new();
    reserve_rows(&mut values, rows, width, 1)?;
    values.resize(rows * width, 0);
    cast(dtype, &bytes, DType::Bool, &mut values, rows * width, CastOptions::default())?;
    Ok(Mask { values, width })
}
