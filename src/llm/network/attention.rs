//! Self-attention over a KV cache.

use super::context::{CacheSize, Network};
use super::layer::Layer;
use super::rope::RopeSpec;
use crate::graph::{Heads, KvCacheValue, RmsNorm, RopeLayout, TOKEN_CAPACITY_STEP, Value, VisibleKeys};
use crate::{Result, ensure};

/// The options of a layer's attention. The head counts come from the metadata, since they may differ between layers.
#[derive(Clone, Copy)]
pub struct AttentionSpec<'g> {
    /// The number of elements in each head.
    pub head_size: usize,
    /// The layout of RoPE and its rotations.
    pub rope: Option<(RopeLayout, Value<'g>)>,
    /// Whether each head of the queries and the keys has an RMS norm.
    pub has_head_norms: bool,
    /// The factor of each `q·k`.
    pub scale: f32,
    /// The number of keys that each query attends to, unless that is all of them.
    pub window: Option<usize>,
}

impl<'g> AttentionSpec<'g> {
    /// Reads the head size and RoPE from the metadata. The other options are those of `llama`.
    pub fn read(network: &Network<'g>, layout: RopeLayout) -> Result<Self> {
        let spec = Self::read_without_rope(network)?;
        let rope = RopeSpec::read(network, layout, spec.head_size)?.compute_rotations(network.positions)?;
        Ok(AttentionSpec { rope: Some(rope), ..spec })
    }

    /// [`Self::read`], for a model without RoPE.
    pub fn read_without_rope(network: &Network<'g>) -> Result<Self> {
        let config = network.config;
        let head_size = match config.find_count("attention.key_length")? {
            Some(size) => size,
            None => network.width / config.get_count("attention.head_count")?,
        };
        let value_size = config.find_count("attention.value_length")?.unwrap_or(head_size);
        ensure!(
            value_size == head_size,
            Unsupported,
            "expected values of the keys' size {head_size}, got {value_size}"
        );
        let scale = config.find_positive("attention.scale")?.unwrap_or((head_size as f64).sqrt().recip());
        Ok(AttentionSpec { head_size, rope: None, has_head_norms: false, scale: scale as f32, window: None })
    }
}

impl<'g> Layer<'_, 'g> {
    /// Returns the number of query heads and the number of KV heads.
    pub fn get_head_counts(self) -> Result<(usize, usize)> {
        let config = self.network.config;
        let head_count = config.get_layer_count("attention.head_count", self.index)?;
        let kv_head_count = config.find_layer_count("attention.head_count_kv", self.index)?.unwrap_or(head_count);
        ensure!(
            kv_head_count > 0 && head_count.is_multiple_of(kv_head_count) && head_count <= usize::from(u16::MAX),
            CorruptFile,
            "expected a query head count below 65536 that the KV head count {kv_head_count} divides, got {head_count}"
        );
        Ok((head_count, kv_head_count))
    }

    /// Whether this layer has a sliding window. Unless the metadata has a pattern, every layer but the last of each
    /// `default_period` has one.
    pub fn is_sliding(self, default_period: usize) -> Result<bool> {
        const KEY: &str = "attention.sliding_window_pattern";
        let config = self.network.config;
        let value = config.find_layer_count(KEY, self.index)?.unwrap_or(default_period);
        let has_layer_flags = config.find_numbers(KEY).is_some_and(|flags| flags.len() > 1);
        Ok(if has_layer_flags { value != 0 } else { !(self.index + 1).is_multiple_of(value) })
    }

    /// Applies the norm `attn_norm` to `x`, and returns the queries, keys and values as `[tokens, heads, head_size]`.
    /// The projection has `query_factor` heads for each query head.
    pub fn project_heads(self, x: Value<'g>, head_size: usize, query_factor: usize) -> Result<[Value<'g>; 3]> {
        self.project_heads_after(Some(self.get_rms_norm("attn_norm", self.network.width)?), x, head_size, query_factor)
    }

    /// [`Self::project_heads`], with another `norm` or none.
    pub fn project_heads_after(
        self,
        norm: Option<RmsNorm<'g>>,
        x: Value<'g>,
        head_size: usize,
        query_factor: usize,
    ) -> Result<[Value<'g>; 3]> {
        let (head_count, kv_head_count) = self.get_head_counts()?;
        let head_count = query_factor * head_count;
        let query_size = head_count * head_size;
        let key_size = kv_head_count * head_size;
        let outputs: &[_] = match self.contains("attn_qkv") {
            true => &[("attn_qkv", query_size + 2 * key_size)],
            false => &[("attn_q", query_size), ("attn_k", key_size), ("attn_v", key_size)],
        };
        let projected = self.project(x, outputs, norm)?;
        let heads = projected.split_axis(1, (head_count + 2 * kv_head_count) as i64)?;
        let select_heads = |first: usize, count: usize| heads.narrow(1, first as i64, count as i64);
        Ok([
            select_heads(0, head_count)?,
            select_heads(head_count, kv_head_count)?,
            select_heads(head_count + kv_head_count, kv_head_count)?,
        ])
    }

    fn describe_heads(self, values: Value<'g>, norm_name: &str, spec: &AttentionSpec<'g>) -> Result<Heads<'g>> {
        let norm = spec.has_head_norms.then(|| self.get_rms_norm(norm_name, spec.head_size)).transpose()?;
        Ok(Heads { values, norm, rope: spec.rope })
    }

    /// Creates this layer's KV cache, and appends `keys` and `values` to it.
    pub fn append_kv(self, keys: Value<'g>, values: Value<'g>, spec: &AttentionSpec<'g>) -> Result<KvCacheValue<'g>> {
        let Network { graph, options, cached_count, caches, .. } = self.network;
        graph.set_origin(&self.qualify_name("attention"));
        let get_capacity = |window: usize| (window + options.max_step_tokens).next_multiple_of(TOKEN_CAPACITY_STEP);
        let keys = self.describe_heads(keys, "attn_k_norm", spec)?;
        // A run of packed texts reads every key that it appends.
        let window = spec.window.filter(|_| self.network.packing.is_none());
        let cache = graph.append_kv(keys, values, cached_count, options.cache_type, window.map(get_capacity))?;
        let ring = window.map(|window| (window, get_capacity(window)));
        caches.borrow_mut().push(CacheSize { token_bytes: cache.layout().token_bytes(), ring });
        Ok(cache)
    }

    /// Returns the attention of `queries` over `cache`, as `[tokens, heads * head_size]`.
    pub fn attend(self, queries: Value<'g>, cache: &KvCacheValue<'g>, spec: &AttentionSpec<'g>) -> Result<Value<'g>> {
        let softcap = self.network.config.find_positive("attn_logit_softcapping")?.map(|cap| cap as f32);
        let visible_keys = match self.network.packing {
            Some(packing) => VisibleKeys::Ranges(packing.compute_key_ranges(self.network.positions, spec.window)?),
            None => spec.window.map_or(VisibleKeys::Causal, VisibleKeys::SlidingWindow),
        };
        cache.attend(self.describe_heads(queries, "attn_q_norm", spec)?, spec.scale, softcap, visible_keys)
    }

    /// Applies the output projection to the rows of `attention` that are needed.
    pub fn project_attention(self, attention: Value<'g>) -> Result<Value<'g>> {
        self.project(self.select_needed_rows(attention)?, &[("attn_output", self.network.width)], None)
    }

    /// Applies the norm `attn_norm` and the whole attention block to `x`.
    pub fn apply_attention(self, x: Value<'g>, spec: &AttentionSpec<'g>) -> Result<Value<'g>> {
        let [queries, keys, values] = self.project_heads(x, spec.head_size, 1)?;
        self.project_attention(self.attend(queries, &self.append_kv(keys, values, spec)?, spec)?)
    }
}
