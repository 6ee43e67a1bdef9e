//! A language model in local files, on the CPU.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use super::completion_stream::{CompletionStream, ConstraintCompiler};
use super::gguf_model::GgufModel;
use super::model_files::ModelFiles;
use super::tensor::Tensor;
use crate::cpu::{CpuBackend, evaluate_constant};
use crate::llm::{
    self, ChatMessage, ChatOptions, Completion, CompletionChunk, ConstraintSpec, EncoderText, GenerateOptions,
    LanguageModelInfo, LoadOptions, ModelTask, OutputPlan, Tokenizer, ToolChoice,
};
use crate::runtime::{BlockingHost, block_on};
use crate::{Result, ensure};

/// What a [`LanguageModel`] completes.
#[derive(Clone, Copy)]
pub enum Prompt<'a> {
    /// A text to continue, in which the spelling of a special token is that token.
    Text(&'a str),
    /// Token IDs to continue.
    Tokens(&'a [u32]),
    /// A conversation to answer, through the model's chat template.
    Chat(&'a [ChatMessage], &'a ChatOptions),
}

/// The options of [`LanguageModel::embed`].
#[derive(Clone, Copy, Debug)]
pub struct EmbedOptions {
    /// Scales each embedding to unit length. The default is `true`.
    pub normalize: bool,
    /// Drops the end of a text that is longer than the context, instead of failing. The default is `false`.
    pub truncate: bool,
}

impl Default for EmbedOptions {
    fn default() -> Self {
        Self { normalize: true, truncate: false }
    }
}

/// The options of [`LanguageModel::rerank`].
#[derive(Clone, Copy, Debug, Default)]
pub struct RerankOptions {
    /// Drops the end of a document that does not fit the context with the query, instead of failing.
    pub truncate: bool,
}

/// One result of [`LanguageModel::rerank`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankedDocument {
    /// The index of the document in the request.
    pub index: usize,
    /// The model's score, which is larger for a more relevant document.
    pub score: f32,
}

/// A GGUF language model with its weights loaded, which runs on the caller's thread.
pub struct LanguageModel {
    path: PathBuf,
    host: BlockingHost<ModelFiles>,
    model: llm::LanguageModel,
    tokenizer: Tokenizer,
    constraints: ConstraintCompiler,
}

impl LanguageModel {
    /// Loads a `.gguf` file, or the split model that it is a part of.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, LoadOptions::default())
    }

    /// [`Self::open`], with a context length, a KV cache type or a memory limit.
    pub fn open_with(path: impl AsRef<Path>, options: LoadOptions) -> Result<Self> {
        let path = path.as_ref();
        let open = || -> Result<Self> {
            let GgufModel { metadata, file, files } = GgufModel::open(path)?;
            let tokenizer = Tokenizer::from_gguf(&metadata)?;
            let pieces = tokenizer.get_token_pieces().clone();
            let host = BlockingHost::new(files, None);
            let backend = CpuBackend::default();
            let model = block_on(llm::LanguageModel::load(&host, &backend, evaluate_constant, file, pieces, options))?;
            Ok(Self { path: path.into(), host, model, tokenizer, constraints: ConstraintCompiler::default() })
        };
        open().map_err(|error| error.with_context(path.display()))
    }

    /// The architecture, the context length and the vocabulary size.
    pub fn info(&self) -> &LanguageModelInfo {
        self.model.info()
    }

    /// The model's tokenizer and chat template.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// Completes `prompt`. The longest prefix that it shares with the previous request is reused.
    pub fn generate(&mut self, prompt: Prompt<'_>, options: GenerateOptions) -> Result<Completion> {
        let last_chunk = self.generate_stream(prompt, options)?.last().expect("a stream has at least one item")?;
        Ok(last_chunk.completion.expect("the last chunk has the completion"))
    }

    /// [`Self::generate`], with one chunk for each token. Dropping the iterator cancels the request.
    pub fn generate_stream(
        &mut self,
        prompt: Prompt<'_>,
        options: GenerateOptions,
    ) -> Result<impl Iterator<Item = Result<CompletionChunk>> + use<'_>> {
        let stream = self.start_stream(prompt, options);
        let Self { path, host, model, .. } = self;
        let add_path = move |error: crate::Error| error.with_context(path.display());
        let mut stream = Some(stream.map_err(&add_path)?);
        Ok(std::iter::from_fn(move || {
            let result = stream.as_mut()?.generate_chunk(host, model);
            stream.take_if(|_| !matches!(result, Ok(CompletionChunk { completion: None, .. })));
            Some(result.map_err(&add_path))
        }))
    }

    fn start_stream(&mut self, prompt: Prompt<'_>, mut options: GenerateOptions) -> Result<CompletionStream> {
        self.info().require_task(ModelTask::Generate)?;
        let entropy = RandomState::new().hash_one(());
        let output = std::mem::take(&mut options.output);
        ensure!(
            matches!(prompt, Prompt::Chat(..)) || matches!(output.tool_choice, ToolChoice::Auto | ToolChoice::None),
            InvalidArgument,
            "a forced tool call needs a conversation, got a plain prompt"
        );
        let plain_spec = output.json_schema.as_ref().map(ConstraintSpec::from_json_schema);
        let (tokens, spec, parser) = match prompt {
            Prompt::Text(text) => (self.tokenizer.encode_prompt(text)?, plain_spec, None),
            Prompt::Tokens(tokens) => (tokens.into(), plain_spec, None),
            Prompt::Chat(messages, chat_options) => {
                let plan = OutputPlan::new(&self.tokenizer, messages, chat_options.clone(), output, entropy)?;
                options.starts_text = true;
                options.visible_tokens.extend(plan.visible_tokens);
                options.stop.extend(plan.stop);
                (plan.prompt, plan.constraint, Some(plan.parser))
            }
        };
        ensure!(
            spec.is_none() || options.stop.is_empty(),
            InvalidArgument,
            "`stop` cannot be combined with a JSON Schema or a forced tool call, whose output it could truncate"
        );
        let pieces = self.tokenizer.get_token_pieces();
        let compute_mask = spec.map(|spec| self.constraints.compile_constraint(spec, pieces)).transpose()?;
        let generation = self.model.start_generation(tokens, options, entropy)?;
        Ok(CompletionStream { generation, compute_mask, parser, previous_token: None })
    }

    /// Returns the float32 embedding of each of `texts`, as `[texts, embedding_size]`.
    pub fn embed(&mut self, texts: &[impl AsRef<str>], options: EmbedOptions) -> Result<Tensor> {
        let max_length = options.truncate.then_some(self.info().context_length);
        let encoded = texts.iter().map(|text| self.tokenizer.encode_for_embedding(text.as_ref(), max_length)).collect();
        let values = self.encode(ModelTask::Embed, encoded, options.normalize)?;
        Tensor::new(&[texts.len(), self.info().embedding_size.unwrap_or(0)], &values)
    }

    /// Scores the relevance of each of `documents` to `query`, and returns the results with the largest score first.
    pub fn rerank(
        &mut self,
        query: &str,
        documents: &[impl AsRef<str>],
        options: RerankOptions,
    ) -> Result<Vec<RankedDocument>> {
        let max_length = options.truncate.then_some(self.info().context_length);
        let pairs = documents
            .iter()
            .map(|document| self.tokenizer.encode_for_ranking(query, document.as_ref(), max_length))
            .collect();
        let scores = self.encode(ModelTask::Rerank, pairs, false)?;
        let mut results: Vec<_> =
            scores.into_iter().enumerate().map(|(index, score)| RankedDocument { index, score }).collect();
        results.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(results)
    }

    fn encode(&mut self, task: ModelTask, texts: Result<Vec<EncoderText>>, normalize: bool) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        let mut append_rows = |rows: &[f32]| values.extend_from_slice(rows);
        texts
            .and_then(|texts| block_on(self.model.encode(&self.host, task, &texts, normalize, &mut append_rows)))
            .map_err(|error| error.with_context(self.path.display()))?;
        Ok(values)
    }

    /// Returns the float32 logits after each of `tokens`, as `[tokens, vocabulary]`. It starts from an empty KV cache.
    pub fn compute_logits(&mut self, tokens: &[u32]) -> Result<Tensor> {
        let mut logits = Vec::new();
        block_on(self.model.compute_logits(&self.host, tokens, 0, None, &mut |rows| logits.extend_from_slice(rows)))
            .and_then(|()| Tensor::new(&[tokens.len(), self.info().vocabulary_size], &logits))
            .map_err(|error| error.with_context(self.path.display()))
    }
}
