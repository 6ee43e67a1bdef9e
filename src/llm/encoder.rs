//! Runs texts through a model that embeds or ranks them. A run has several texts and no padding.

use std::rc::Rc;
use std::sync::Arc;

use super::encoder_planner::{EncoderPlan, Pooling};
use super::encoder_text::EncoderText;
use crate::Result;
use crate::runtime::{Backend, Host, Input, LoadedPlan, RunInputs};

/// A loaded [`EncoderPlan`]. Its runs are independent, so dropping one's future leaves it usable.
pub struct Encoder {
    loaded: LoadedPlan,
    pooling: Pooling,
    batch_tokens: usize,
}

impl Encoder {
    /// Loads the weights of `plan` from the files at `locations`. It also returns [`super::LanguageModelInfo::fallback_reason`].
    pub async fn load(
        host: &impl Host,
        backend: &dyn Backend,
        plan: EncoderPlan,
        locations: Rc<[String]>,
    ) -> Result<(Self, Option<String>)> {
        let EncoderPlan { plan, pooling, batch_tokens, .. } = plan;
        let (loaded, fallback_reason) = LoadedPlan::load_checked(host, backend, Arc::new(plan), locations).await?;
        Ok((Encoder { loaded, pooling, batch_tokens }, fallback_reason))
    }

    /// Frees the working memory.
    pub fn release_memory(&mut self) {
        self.loaded.executor.release_working_memory();
    }

    /// Computes the results of as many of the first `texts` as fit one run, and at least of one. It replaces the
    /// contents of `results` with a row of `width` elements for each. No text is empty.
    pub async fn run_batch(
        &mut self,
        host: &impl Host,
        texts: &[EncoderText],
        width: usize,
        results: &mut Vec<f32>,
    ) -> Result<()> {
        let mut token_ids: Vec<u32> = Vec::new();
        let mut positions = Vec::new();
        let mut text_ranges = Vec::new();
        let mut segment_ids = Vec::new();
        let mut text_count = 0;
        for text in texts {
            let start = token_ids.len();
            let end = start + text.token_ids.len();
            if start > 0 && end > self.batch_tokens {
                break;
            }
            text_count += 1;
            token_ids.extend_from_slice(&text.token_ids);
            for position in 0..end - start {
                positions.push(position as u32);
                text_ranges.extend_from_slice(&[start as u32, end as u32]);
                segment_ids.push(u32::from(position >= text.first_segment_length));
            }
        }
        let token_count = token_ids.len();
        let mut pooling_weights = vec![0.0f32; text_count * token_count];
        let mut start = 0;
        for (text, weights) in texts.iter().zip(pooling_weights.chunks_mut(token_count)) {
            let weights = &mut weights[start..][..text.token_ids.len()];
            start += weights.len();
            self.pooling.fill_weights(weights);
        }

        let range_shape = [token_count, 2];
        let weight_shape = [text_count, token_count];
        let get_input = |index: usize| match index {
            0 => Input::Bytes(&range_shape[..1], bytemuck::cast_slice(&token_ids)),
            1 => Input::Bytes(&range_shape[..1], bytemuck::cast_slice(&positions)),
            2 => Input::Bytes(&range_shape, bytemuck::cast_slice(&text_ranges)),
            3 => Input::Bytes(&range_shape[..1], bytemuck::cast_slice(&segment_ids)),
            _ => Input::Bytes(&weight_shape, bytemuck::cast_slice(&pooling_weights)),
        };
        results.resize(text_count * width, 0.0);
        self.loaded.run_into(host, &RunInputs::new(&get_input), &mut [bytemuck::cast_slice_mut(results)]).await
    }
}
