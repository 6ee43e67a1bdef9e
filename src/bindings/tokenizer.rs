//! The `tokenizer` module.

use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;

use crate::checkpoint::Value;
use crate::llm::{
    self, ChatMessage, ChatOptions, ConfigFiles, EncodeOptions, OutputOptions, OutputPlan, TokenizerFiles,
};
use crate::{Result, error};

/// Parses a JSON object with `messages` and the members of [`ChatOptions`].
fn parse_conversation(json: &str, local_time: f64) -> Result<(Vec<ChatMessage>, ChatOptions)> {
    let request: Value =
        serde_json::from_str(json).map_err(|cause| error!(InvalidArgument, "the conversation is invalid: {cause}"))?;
    let convert_message = |(index, message): (usize, &Value)| {
        ChatMessage::try_from(message.clone()).map_err(|error| error.with_context(format_args!("messages[{index}]")))
    };
    let options = ChatOptions {
        template: request.get("template").as_str().map(String::from),
        tools: request.get("tools").as_list().to_vec(),
        add_generation_prompt: request.get("addGenerationPrompt").as_bool().unwrap_or(true),
        variables: request.get("variables").as_map().to_vec(),
        local_time: Some(local_time as i64),
    };
    Ok((request.get("messages").as_list().iter().enumerate().map(convert_message).collect::<Result<_>>()?, options))
}

/// See [`llm::Tokenizer`].
#[wasm_bindgen]
pub struct TokenizerHandle(llm::Tokenizer);

#[wasm_bindgen]
impl TokenizerHandle {
    /// See [`llm::Tokenizer::from_gguf`]. `values` holds the little-endian encoded value of each key.
    #[wasm_bindgen(js_name = fromGguf)]
    pub fn from_gguf(keys: Vec<String>, values: Vec<Uint8Array>) -> Result<Self> {
        let values: Vec<_> = values.iter().map(Uint8Array::to_vec).collect();
        let pairs: Vec<_> = keys.iter().zip(&values).map(|(key, value)| (&key[..], &value[..])).collect();
        llm::Tokenizer::from_gguf_values(&pairs).map(Self)
    }

    /// See [`llm::Tokenizer::from_json`], or [`llm::Tokenizer::from_vocabulary`] if `is_vocabulary`.
    #[wasm_bindgen(js_name = fromFiles)]
    pub fn from_files(
        tokenizer: &str,
        is_vocabulary: bool,
        merges: Option<String>,
        tokenizer_config: Option<String>,
        generation_config: Option<String>,
        chat_template: Option<String>,
    ) -> Result<Self> {
        let files = TokenizerFiles {
            tokenizer,
            tokenizer_config: tokenizer_config.as_deref(),
            generation_config: generation_config.as_deref(),
            chat_template: chat_template.as_deref(),
        };
        match is_vocabulary {
            true => llm::Tokenizer::from_vocabulary(files, merges.as_deref()).map(Self),
            false => llm::Tokenizer::from_json(files).map(Self),
        }
    }

    /// See [`ConfigFiles::to_metadata`]. It is a method because only a tokenizer has an instance of this module.
    #[wasm_bindgen(js_name = readModelConfig, unchecked_return_type = "MetadataEntry[]")]
    pub fn read_model_config(
        &self,
        config: Option<String>,
        generation_config: Option<String>,
        genai_config: Option<String>,
        tokenizer_config: Option<String>,
        modules: Option<String>,
        pooling_config: Option<String>,
    ) -> Result<JsValue> {
        let files = ConfigFiles {
            config: config.as_deref(),
            generation_config: generation_config.as_deref(),
            genai_config: genai_config.as_deref(),
            tokenizer_config: tokenizer_config.as_deref(),
            modules: modules.as_deref(),
            pooling_config: pooling_config.as_deref(),
        };
        Ok(super::to_js(&files.to_metadata()?))
    }

    /// See [`llm::Tokenizer::vocabulary_size`].
    #[wasm_bindgen(js_name = getVocabularySize)]
    pub fn get_vocabulary_size(&self) -> usize {
        self.0.vocabulary_size()
    }

    /// See [`llm::Tokenizer::find_token`].
    #[wasm_bindgen(js_name = findToken)]
    pub fn find_token(&self, spelling: &str) -> Option<u32> {
        self.0.find_token(spelling)
    }

    /// See [`llm::Tokenizer::find_named_token`].
    #[wasm_bindgen(js_name = findNamedToken)]
    pub fn find_named_token(&self, name: &str) -> Option<u32> {
        self.0.find_named_token(name)
    }

    /// See [`llm::Tokenizer::get_chat_template`].
    #[wasm_bindgen(js_name = getChatTemplate)]
    pub fn get_chat_template(&self, has_tools: bool) -> Option<String> {
        self.0.get_chat_template(has_tools).map(String::from)
    }

    /// Returns the serialized [`llm::TokenPieces`].
    #[wasm_bindgen(js_name = getTokenPieces)]
    pub fn get_token_pieces(&self) -> Vec<u8> {
        self.0.get_token_pieces().to_bytes()
    }

    /// See [`llm::TokenPieces::get_piece`].
    #[wasm_bindgen(js_name = getTokenBytes)]
    pub fn get_token_bytes(&self, token_id: u32) -> Vec<u8> {
        self.0.get_token_pieces().get_piece(token_id).to_vec()
    }

    /// See [`llm::Tokenizer::encode`].
    pub fn encode(&self, text: &str, add_special_tokens: bool, parse_special_tokens: bool) -> Result<Vec<u32>> {
        self.0.encode(text, EncodeOptions { add_special_tokens, parse_special_tokens })
    }

    /// See [`llm::Tokenizer::encode_prompt`].
    #[wasm_bindgen(js_name = encodePrompt)]
    pub fn encode_prompt(&self, text: &str) -> Result<Vec<u32>> {
        self.0.encode_prompt(text)
    }

    /// Returns the `first_segment_length` and then the `token_ids` of [`llm::Tokenizer::encode_for_ranking`], or without
    /// a `query` those of [`llm::Tokenizer::encode_for_embedding`].
    #[wasm_bindgen(js_name = encodeForEncoder)]
    pub fn encode_for_encoder(&self, query: Option<String>, text: &str, max_length: Option<usize>) -> Result<Vec<u32>> {
        let encoded = match query {
            Some(query) => self.0.encode_for_ranking(&query, text, max_length)?,
            None => self.0.encode_for_embedding(text, max_length)?,
        };
        Ok([&[encoded.first_segment_length as u32], &encoded.token_ids[..]].concat())
    }

    /// See [`llm::Tokenizer::decode`].
    pub fn decode(&self, token_ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        self.0.decode(token_ids, skip_special_tokens)
    }

    /// See [`llm::Tokenizer::apply_chat_template`] and [`parse_conversation`].
    #[wasm_bindgen(js_name = applyChatTemplate)]
    pub fn apply_chat_template(&self, conversation: &str, local_time: f64) -> Result<String> {
        let (messages, options) = parse_conversation(conversation, local_time)?;
        self.0.apply_chat_template(&messages, &options)
    }

    /// See [`llm::Tokenizer::encode_chat`] and [`parse_conversation`].
    #[wasm_bindgen(js_name = encodeChat)]
    pub fn encode_chat(&self, conversation: &str, local_time: f64) -> Result<Vec<u32>> {
        let (messages, options) = parse_conversation(conversation, local_time)?;
        self.0.encode_chat(&messages, &options)
    }

    /// See [`OutputPlan::new`] and [`parse_conversation`]. `json_schema` and `tool_choice` are JSON text.
    #[wasm_bindgen(js_name = planOutput)]
    pub fn plan_output(
        &self,
        conversation: &str,
        local_time: f64,
        json_schema: Option<String>,
        tool_choice: &str,
    ) -> Result<OutputPlanHandle> {
        let (messages, chat_options) = parse_conversation(conversation, local_time)?;
        let tool_choice = (&serde_json::from_str(tool_choice).unwrap_or(Value::Null)).try_into()?;
        let id_seed = (js_sys::Math::random() * u64::MAX as f64) as u64;
        OutputPlan::new(&self.0, &messages, chat_options, OutputOptions { json_schema, tool_choice }, id_seed)
            .map(OutputPlanHandle)
    }
}

/// See [`OutputPlan`].
#[wasm_bindgen]
pub struct OutputPlanHandle(OutputPlan);

#[wasm_bindgen]
impl OutputPlanHandle {
    /// See [`OutputPlan::prompt`].
    #[wasm_bindgen(js_name = getPrompt)]
    pub fn get_prompt(&self) -> Vec<u32> {
        self.0.prompt.clone()
    }

    /// See [`OutputPlan::visible_tokens`].
    #[wasm_bindgen(js_name = getVisibleTokens)]
    pub fn get_visible_tokens(&self) -> Vec<u32> {
        self.0.visible_tokens.clone()
    }

    /// See [`OutputPlan::stop`].
    #[wasm_bindgen(js_name = getStop)]
    pub fn get_stop(&self) -> Vec<String> {
        self.0.stop.clone()
    }

    /// See [`OutputPlan::constraint`].
    #[wasm_bindgen(js_name = getConstraint, unchecked_return_type = "object | undefined")]
    pub fn get_constraint(&self) -> JsValue {
        super::to_js(&self.0.constraint)
    }

    /// See [`llm::OutputParser::parse_chunk`].
    #[wasm_bindgen(js_name = parseChunk, unchecked_return_type = "ParsedOutput")]
    pub fn parse_chunk(&mut self, text: &str, is_last: bool) -> JsValue {
        super::to_js(&self.0.parser.parse_chunk(text, is_last))
    }

    /// See [`llm::OutputParser::output`].
    #[wasm_bindgen(js_name = getOutput, unchecked_return_type = "ParsedOutput")]
    pub fn get_output(&self) -> JsValue {
        super::to_js(self.0.parser.output())
    }
}
