//! The interpretation of a response's status code and headers.

use crate::{Error, ErrorCode};

/// A response's status code and headers. A header is `None` if the server did not send it, or if CORS hides it.
#[derive(Clone, Debug, Default, serde::Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct ResponseHeaders {
    /// The status code, or 0 for an opaque redirect.
    pub status: u16,
    /// Whether CORS may be hiding headers.
    pub is_cors_filtered: bool,
    /// The final URL, if the host followed redirects.
    pub final_url: Option<String>,
    /// `Location`, as an absolute, normalized URL.
    pub location: Option<String>,
    /// `Content-Length`.
    pub content_length: Option<String>,
    /// `Content-Range`.
    pub content_range: Option<String>,
    /// `Content-Encoding`.
    pub content_encoding: Option<String>,
    /// `ETag`.
    pub etag: Option<String>,
    /// `Last-Modified`.
    pub last_modified: Option<String>,
    /// `Retry-After`, with a date converted to seconds from now.
    pub retry_after: Option<String>,
    /// `RateLimit`.
    pub rate_limit: Option<String>,
}

/// The numbers of `Content-Range: bytes first-last/size` that are present.
#[derive(Default)]
pub(super) struct ContentRange {
    pub first_offset: Option<u64>,
    pub file_size: Option<u64>,
}

fn parse_integer(text: &str) -> Option<u64> {
    text.trim().parse().ok()
}

impl ResponseHeaders {
    pub(super) fn parse_content_range(&self) -> ContentRange {
        let parse = |text: &str| {
            let without_unit = text.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '=');
            let (range, size) = without_unit.split_once('/')?;
            let first_offset = range.split_once('-').and_then(|(first, _)| parse_integer(first));
            Some(ContentRange { first_offset, file_size: parse_integer(size) })
        };
        self.content_range.as_deref().and_then(parse).unwrap_or_default()
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.content_encoding.as_ref().is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case("identity"))
    }

    pub(super) fn parse_content_length(&self) -> Option<u64> {
        self.content_length.as_deref().and_then(parse_integer)
    }

    /// Returns the length of the decoded body, unless `Content-Length` may count compressed bytes.
    pub(super) fn parse_decoded_length(&self) -> Option<u64> {
        self.parse_content_length().filter(|_| !self.is_compressed() && !self.is_cors_filtered)
    }

    /// Returns the entity tag without the prefix and suffix that servers add when they compress the same file.
    pub(super) fn parse_etag(&self) -> Option<&str> {
        let tag = self.etag.as_deref()?.trim_start_matches("W/").trim_matches('"');
        Some(["-gzip", "-br", "-zstd"].iter().find_map(|suffix| tag.strip_suffix(suffix)).unwrap_or(tag))
    }

    /// Returns the delay that `Retry-After` or `RateLimit` requests.
    pub(super) fn parse_retry_delay_ms(&self) -> Option<u64> {
        let parse_rate_limit = || {
            let mut fields = self.rate_limit.as_deref().filter(|_| self.status == 429)?.split([';', ',']);
            parse_integer(fields.find_map(|field| field.trim().strip_prefix("t="))?)
        };
        Some(self.retry_after.as_deref().and_then(parse_integer).or_else(parse_rate_limit)?.saturating_mul(1000))
    }
}

/// Creates the error for a `status` code that is not retried.
pub fn create_status_error(status: u16, is_after_opaque_redirect: bool) -> Error {
    let (code, description) = match status {
        401 | 403 | 407 if is_after_opaque_redirect => (
            ErrorCode::PermissionDenied,
            "access was denied. The URL redirects, so a browser sends it no header of `headers` except Authorization",
        ),
        401 | 403 | 407 | 451 => (ErrorCode::PermissionDenied, "access was denied. Pass a valid token in `headers`"),
        404 | 410 => (ErrorCode::NotFound, "there is no such file"),
        408 | 429 | 500.. => (ErrorCode::NetworkError, "the server is unavailable. Retry later"),
        _ => (ErrorCode::InvalidArgument, "expected status 200 or 206. Check the URL"),
    };
    Error::new(code, format!("HTTP {status}: {description}"))
}
