//! The properties of a URL and its server, as inferred from responses.

use serde::{Deserialize, Serialize};

use super::message::CallerHeaders;
use super::response::ResponseHeaders;
use crate::{Error, Result, ensure, error};

/// The last offset of a range whose end is unknown. Servers clamp it, and JavaScript represents it exactly.
pub(super) const MAX_OFFSET: u64 = (1 << 53) - 2;

/// Whether the target of a redirect can be requested again. A signed URL may be valid for one request or one range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub(super) enum RedirectReuse {
    /// The next request tries it.
    #[default]
    Untested,
    /// The trial has failed or is still pending.
    Disabled,
    /// It works until the target expires.
    Verified,
}

/// The state that all the transfers of one URL share.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(default, rename_all = "camelCase")]
pub struct RemoteFile {
    /// The caller's URL, normalized.
    pub url: String,
    /// Whether the caller provided headers, which are sent only to the origin of `url`.
    pub has_headers: bool,
    /// Whether the host hides the target of a redirect, as browsers do.
    pub has_opaque_redirects: bool,
    /// The size of the file.
    pub size: Option<u64>,
    /// The entity tag of the version that is being read.
    pub etag: Option<String>,
    /// The modification date of the version that is being read.
    pub last_modified: Option<String>,
    /// The number of consecutive requests for a range that were answered with the entire file.
    pub ignored_range_count: u32,
    /// The latest redirect target of `url`. Requesting it directly saves a round trip until it expires.
    pub(super) cached_redirect: Option<String>,
    pub(super) redirect_reuse: RedirectReuse,
    pub(super) has_responded: bool,
    pub(super) has_responded_to_range: bool,
    /// The number of times that a request without `Range` succeeded where one with it had not.
    pub(super) range_fallback_count: u32,
    /// The bytes that were downloaded and discarded because of ignored ranges, since a prefix was last buffered.
    pub(super) wasted_bytes: u64,
    /// The offset after the last byte that any body has reached.
    pub(super) max_end: u64,
}

/// Returns the scheme, host and port of a normalized URL.
fn split_origin(url: &str) -> impl Iterator<Item = &str> {
    url.split('/').take(3)
}

/// Creates the error for a response in which `property` differs from an earlier response.
pub(super) fn create_changed_error(property: &str) -> Error {
    error!(FileChanged, "the file changed on the server while it was being read: its {property} differs. Open it again")
}

impl RemoteFile {
    /// Creates the state of a URL that has not been requested yet.
    pub fn new(url: String, has_headers: bool) -> Self {
        Self { url, has_headers, ..Self::default() }
    }

    /// Whether the server is assumed to ignore `Range`. A single 200 response may be a cache miss of a CDN.
    pub(super) fn ignores_ranges(&self) -> bool {
        self.ignored_range_count >= 2
    }

    /// Returns the cached redirect, if the next request should use it. Only one request at a time tests it.
    pub(super) fn claim_redirect(&mut self) -> Option<String> {
        let url = self.cached_redirect.clone().filter(|_| self.redirect_reuse != RedirectReuse::Disabled)?;
        if self.redirect_reuse == RedirectReuse::Untested {
            self.redirect_reuse = RedirectReuse::Disabled;
        }
        Some(url)
    }

    /// Drops the cached redirect after a failed request. If it has worked before, its successor gets a new trial.
    pub(super) fn evict_redirect(&mut self) {
        self.cached_redirect = None;
        if self.redirect_reuse == RedirectReuse::Verified {
            self.redirect_reuse = RedirectReuse::Untested;
        }
    }

    pub(super) fn select_headers(&self, request_url: &str) -> CallerHeaders {
        let is_allowed = self.has_headers && split_origin(request_url).eq(split_origin(&self.url));
        match (is_allowed, self.has_opaque_redirects) {
            (false, _) => CallerHeaders::None,
            (true, true) => CallerHeaders::Authorization,
            (true, false) => CallerHeaders::All,
        }
    }

    /// Records `size`, and fails if an earlier response had another.
    pub(super) fn record_size(&mut self, size: u64) -> Result<()> {
        ensure!(size <= MAX_OFFSET, InvalidArgument, "the server reports {size} bytes; the maximum is {MAX_OFFSET}");
        if *self.size.get_or_insert(size) == size { Ok(()) } else { Err(create_changed_error("size")) }
    }

    /// Records the validators of `response`, and fails if an earlier response had others.
    pub(super) fn record_validators(&mut self, response: &ResponseHeaders) -> Result<()> {
        match (&self.etag, response.parse_etag(), &self.last_modified, &response.last_modified) {
            (Some(old), Some(new), ..) if old != new => return Err(create_changed_error("ETag")),
            (Some(_), Some(_), ..) => {}
            (.., Some(old), Some(new)) if old != new => return Err(create_changed_error("Last-Modified date")),
            _ => {}
        }
        self.etag = self.etag.take().or(response.parse_etag().map(String::from));
        self.last_modified = self.last_modified.take().or(response.last_modified.clone());
        Ok(())
    }
}
