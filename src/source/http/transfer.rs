//! The state machine that reads one range: requests, redirects, retries and resumption.

use serde::{Deserialize, Serialize};

use super::message::{CallerHeaders, HttpAction, HttpEvent, HttpRequest, NetworkFailure};
use super::remote_file::{MAX_OFFSET, RedirectReuse, RemoteFile, create_changed_error};
use super::response::{ResponseHeaders, create_status_error};
use crate::source::limits::Limits;
use crate::{Error, ErrorCode, Result, ensure};

const MAX_REDIRECTS: u32 = 20;
const INITIAL_BACKOFF_MS: u64 = 250;
const MAX_BACKOFF_MS: u64 = 8_000;
/// A server that has never responded is more likely mistyped or blocked by CORS than overloaded.
const MAX_RETRIES_BEFORE_FIRST_RESPONSE: u64 = 3;
/// A browser fails a range request whose response is compressed, or that CORS forbids, where a plain `GET` succeeds.
const FAILURES_BEFORE_RANGE_FALLBACK: u64 = 3;
/// Skipping up to this many bytes of a body is cheaper than testing again whether the server supports `Range`.
const MAX_CHEAP_SKIP_BYTES: u64 = 1 << 20;
/// An estimate of the bytes in socket buffers that are lost when the body of an entire file is cancelled.
const CANCELLATION_COST_BYTES: u64 = 4 << 20;
const MIN_BUFFERED_PREFIX_BYTES: u64 = 8 << 20;
/// A request starts at most this many bytes early in order to include the host's content sample.
const MAX_SAMPLE_OVERLAP_BYTES: u64 = 8 << 10;

/// The state of reading one range.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct Transfer {
    /// The offset of the next byte to deliver.
    pub position: u64,
    /// The offset after the last byte to deliver. Without it, the first request is a plain `GET` for the entire file.
    pub end: Option<u64>,
    /// The offset of bytes that the host has kept from an earlier response. A request that starts shortly after it is
    /// extended to include them, so that the host can detect a replaced file without a validator.
    pub sample_offset: Option<u64>,
    request: HttpRequest,
    uses_cached_redirect: bool,
    is_range_fallback: bool,
    has_repeated_range: bool,
    /// Set once a response has ended inside the sample, since the server may never send more than that.
    omits_sample: bool,
    redirect_count: u32,
    /// The number of failures since the last progress.
    failure_count: u64,
    /// The file offset at which the open body starts.
    body_offset: u64,
    /// Whether a premature end of the open body implies the end of the file.
    body_extends_to_eof: bool,
}

impl Transfer {
    /// Creates a transfer of the bytes from `position` up to `end`, or up to the end of the file.
    pub fn new(position: u64, end: Option<u64>) -> Self {
        Self { position, end, ..Self::default() }
    }

    /// Updates this transfer and `file` with `event`, and returns the host's next action.
    pub fn handle_event(&mut self, file: &mut RemoteFile, event: HttpEvent, limits: &Limits) -> Result<HttpAction> {
        match event {
            HttpEvent::Start(suspended_offset) => Ok(self.handle_start(file, suspended_offset, limits)),
            HttpEvent::Response(response) => self.handle_response(file, &response, limits),
            HttpEvent::Failed(failure) => self.handle_failure(file, failure, limits),
            HttpEvent::Body { received, failure } => self.handle_body(file, received, failure, limits),
        }
    }

    fn get_clamped_end(&self, file: &RemoteFile) -> u64 {
        self.end.into_iter().chain(file.size).min().unwrap_or(MAX_OFFSET + 1)
    }

    /// Bounds the cost of a server that ignores `Range`. Forward reads continue one body. Once other reads have wasted
    /// more than it costs, the prefix that they cover is buffered, and each further prefix is at least twice as long.
    fn handle_start(&mut self, file: &mut RemoteFile, suspended_offset: Option<u64>, limits: &Limits) -> HttpAction {
        let end = self.get_clamped_end(file);
        if self.position >= end {
            return HttpAction::Done;
        }
        let is_reusable = |skip_bytes| skip_bytes <= MAX_CHEAP_SKIP_BYTES || file.ignores_ranges();
        if let Some(offset) =
            suspended_offset.filter(|&offset| self.position.checked_sub(offset).is_some_and(is_reusable))
        {
            return self.read_entire_file_body(file, offset);
        }
        if file.ignores_ranges() && self.end.is_some() {
            let extent = file.max_end.max(end);
            let length = extent.saturating_mul(2).max(MIN_BUFFERED_PREFIX_BYTES).min(file.size.unwrap_or(MAX_OFFSET));
            if file.wasted_bytes > extent.saturating_add(end - self.position) && length <= limits.file_bytes {
                file.wasted_bytes = 0;
                return HttpAction::BufferPrefix { length };
            }
        }
        self.request_remainder(file, 0)
    }

    /// Reads the body of a 200 response, whose next byte is at `body_offset`.
    fn read_entire_file_body(&mut self, file: &mut RemoteFile, body_offset: u64) -> HttpAction {
        let skip_bytes = self.position - body_offset;
        self.body_offset = body_offset;
        self.body_extends_to_eof = true;
        file.wasted_bytes = file.wasted_bytes.saturating_add(skip_bytes).min(MAX_OFFSET);
        HttpAction::Read { skip_bytes }
    }

    /// Requests the bytes that are still missing, if there are any.
    fn request_remainder(&mut self, file: &mut RemoteFile, delay_ms: u64) -> HttpAction {
        let end = self.get_clamped_end(file);
        if self.position >= end {
            return HttpAction::Done;
        }
        let is_near =
            |offset: &u64| self.position.checked_sub(*offset).is_some_and(|gap| gap <= MAX_SAMPLE_OVERLAP_BYTES);
        let start = self.sample_offset.filter(|offset| !self.omits_sample && is_near(offset)).unwrap_or(self.position);
        let is_entire_file = self.position == 0 && self.end.is_none();
        // A single success of the fallback may be a coincidence.
        let omits_range = is_entire_file || self.is_range_fallback || file.range_fallback_count >= 2;
        self.request.range = (!omits_range).then_some((start, end - 1));
        let redirect = file.claim_redirect();
        self.uses_cached_redirect = redirect.is_some();
        self.redirect_count = 0;
        self.fetch_url(file, redirect.as_ref().unwrap_or(&file.url), delay_ms)
    }

    fn fetch_url(&mut self, file: &RemoteFile, url: &str, delay_ms: u64) -> HttpAction {
        self.request.url = url.into();
        self.request.headers = file.select_headers(url);
        HttpAction::Fetch { request: self.request.clone(), delay_ms }
    }

    /// Requests the caller's URL again after `delay_ms`, or with exponential backoff.
    fn retry_request(
        &mut self,
        file: &mut RemoteFile,
        failure: NetworkFailure,
        max_retries: u64,
        delay_ms: Option<u64>,
    ) -> Result<HttpAction> {
        self.failure_count += 1;
        if self.failure_count > max_retries {
            let code = if failure.is_timeout { ErrorCode::Timeout } else { ErrorCode::NetworkError };
            let message = format!("the request failed after {} attempts: {}", self.failure_count, failure.message);
            return Err(Error::new(code, message));
        }
        file.evict_redirect();
        let backoff_ms = (INITIAL_BACKOFF_MS << (self.failure_count - 1).min(16)).min(MAX_BACKOFF_MS);
        Ok(self.request_remainder(file, delay_ms.unwrap_or(backoff_ms)))
    }

    fn handle_failure(
        &mut self,
        file: &mut RemoteFile,
        mut failure: NetworkFailure,
        limits: &Limits,
    ) -> Result<HttpAction> {
        let suspects_range = self.request.range.is_some() && !file.has_responded_to_range;
        self.is_range_fallback = suspects_range && self.failure_count + 1 == FAILURES_BEFORE_RANGE_FALLBACK;
        let delay_ms = (self.uses_cached_redirect || self.is_range_fallback).then_some(0);
        if file.has_responded {
            return self.retry_request(file, failure, limits.retries, delay_ms);
        }
        failure.message += ". Check the URL and, in a browser, that the server allows CORS";
        self.retry_request(file, failure, limits.retries.min(MAX_RETRIES_BEFORE_FIRST_RESPONSE), delay_ms)
    }

    fn handle_response(
        &mut self,
        file: &mut RemoteFile,
        response: &ResponseHeaders,
        limits: &Limits,
    ) -> Result<HttpAction> {
        file.has_responded = true;
        match (response.status, &response.location) {
            (200 | 203 | 206, _) => self.handle_success(file, response),
            (0, _) if self.request.headers == CallerHeaders::All => {
                file.has_opaque_redirects = true;
                Ok(self.request_remainder(file, 0))
            }
            (301..=303 | 307 | 308, Some(location)) => {
                self.redirect_count += 1;
                ensure!(self.redirect_count <= MAX_REDIRECTS, NetworkError, "more than {MAX_REDIRECTS} redirects");
                ensure!(location.starts_with("http"), InvalidArgument, "the server redirects to a non-HTTP URL");
                Ok(self.fetch_url(file, location, 0))
            }
            (416, _) if self.request.range.is_some() => {
                if let Some(size) = response.parse_content_range().file_size.or((self.position == 0).then_some(0)) {
                    file.record_size(size)?;
                }
                match (file.size, self.request.range) {
                    // The server rejects a range that extends past the end, instead of clamping it.
                    (Some(size), Some((_, last))) if last >= size => Ok(self.request_remainder(file, 0)),
                    (Some(_), _) => Err(create_changed_error("size")),
                    (None, _) => Ok(HttpAction::Done),
                }
            }
            (status @ (408 | 425 | 429 | 500 | 502..=504 | 520..=524), _) => {
                let delay_ms = response.parse_retry_delay_ms();
                let seconds = delay_ms.unwrap_or(0) / 1000;
                ensure!(seconds <= limits.retry_after_seconds, NetworkError, "HTTP {status}: retry in {seconds} s");
                let failure = NetworkFailure { message: format!("HTTP {status}"), is_timeout: false };
                self.retry_request(file, failure, limits.retries, delay_ms)
            }
            _ if self.uses_cached_redirect => {
                file.evict_redirect();
                Ok(self.request_remainder(file, 0))
            }
            (status, _) => Err(create_status_error(status, file.has_opaque_redirects)),
        }
    }

    fn handle_success(&mut self, file: &mut RemoteFile, response: &ResponseHeaders) -> Result<HttpAction> {
        if response.status == 206 && response.is_compressed() && self.request.range.is_some() {
            // The range counts compressed bytes, and only the entire stream can be decoded.
            self.is_range_fallback = true;
            return Ok(self.request_remainder(file, 0));
        }
        file.record_validators(response)?;
        file.has_responded_to_range |= self.request.range.is_some();
        let was_fallback = std::mem::take(&mut self.is_range_fallback);
        file.range_fallback_count += u32::from(was_fallback);
        let final_url = response.final_url.as_ref().unwrap_or(&self.request.url);
        if self.uses_cached_redirect {
            file.redirect_reuse = RedirectReuse::Verified;
        } else if *final_url != file.url {
            file.cached_redirect = Some(final_url.clone());
        }
        if response.status == 206 { self.accept_range(file, response) } else { self.accept_entire_file(file, response) }
    }

    fn accept_entire_file(&mut self, file: &mut RemoteFile, response: &ResponseHeaders) -> Result<HttpAction> {
        response.parse_decoded_length().map_or(Ok(()), |size| file.record_size(size))?;
        let fits_range =
            response.parse_content_length().is_some_and(|length| self.end.is_some_and(|end| length <= end));
        let is_as_requested = self.position == 0 && (self.end.is_none() || fits_range);
        if !is_as_requested {
            file.ignored_range_count = file.ignored_range_count.saturating_add(1);
            file.wasted_bytes = file.wasted_bytes.saturating_add(CANCELLATION_COST_BYTES);
        }
        let is_worth_repeating = self.position > MAX_CHEAP_SKIP_BYTES && self.request.range.is_some();
        if is_worth_repeating && !file.ignores_ranges() && !std::mem::replace(&mut self.has_repeated_range, true) {
            return Ok(self.request_remainder(file, 0));
        }
        Ok(self.read_entire_file_body(file, 0))
    }

    fn accept_range(&mut self, file: &mut RemoteFile, response: &ResponseHeaders) -> Result<HttpAction> {
        file.ignored_range_count = 0;
        file.wasted_bytes = 0;
        let range = response.parse_content_range();
        let (first, last) = self.request.range.unwrap_or((0, MAX_OFFSET));
        self.body_offset = range.first_offset.unwrap_or(first);
        ensure!(
            self.body_offset <= self.position,
            NetworkError,
            "expected a response that starts at byte {first}, got one that starts at byte {}",
            self.body_offset
        );
        self.body_extends_to_eof = range.first_offset.is_none();
        let short_length =
            response.parse_content_length().filter(|&length| self.body_extends_to_eof && length <= last - first);
        match (range.file_size, short_length) {
            (Some(size), _) => file.record_size(size)?,
            (None, Some(length)) if file.size.is_none() => file.record_size(first + length)?,
            _ => {}
        }
        Ok(HttpAction::Read { skip_bytes: self.position - self.body_offset })
    }

    fn handle_body(
        &mut self,
        file: &mut RemoteFile,
        received: u64,
        failure: Option<NetworkFailure>,
        limits: &Limits,
    ) -> Result<HttpAction> {
        let body_end = self.body_offset.saturating_add(received);
        file.max_end = file.max_end.max(body_end);
        let has_progressed = body_end > self.position;
        if has_progressed {
            self.position = body_end;
            self.failure_count = 0;
        }
        let is_complete = self.end.is_some_and(|end| body_end >= end);
        if failure.is_none() && !is_complete && self.body_extends_to_eof && file.size.is_none() {
            file.record_size(body_end)?;
        }
        let ended_inside_sample = !has_progressed && self.request.range.is_some_and(|(first, _)| first < self.position);
        self.omits_sample |= ended_inside_sample;
        if has_progressed || ended_inside_sample || file.size.is_some_and(|size| self.position >= size) {
            return Ok(self.request_remainder(file, 0));
        }
        let premature_end = || NetworkFailure { message: "the response ended prematurely".into(), is_timeout: false };
        self.retry_request(file, failure.unwrap_or_else(premature_end), limits.retries, None)
    }
}
