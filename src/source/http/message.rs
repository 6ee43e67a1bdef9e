//! The messages between the host and the HTTP state machine.

use serde::{Deserialize, Serialize};

use super::response::ResponseHeaders;

/// Which of the caller's headers a request carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum CallerHeaders {
    /// None. The host may follow redirects.
    #[default]
    None,
    /// Only `Authorization`, which the host removes when it follows a redirect to another origin.
    Authorization,
    /// All. The host must report a redirect instead of following it.
    All,
}

/// A `GET` request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
pub struct HttpRequest {
    /// The absolute URL.
    pub url: String,
    /// The offsets of the first and the last byte, for the `Range` header.
    pub range: Option<(u64, u64)>,
    /// Which of the caller's headers to add.
    pub headers: CallerHeaders,
}

/// The outcome of the previous [`HttpAction`].
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub enum HttpEvent {
    /// The transfer begins. The value is the file offset at which an earlier response's body is suspended, if any is.
    Start(Option<u64>),
    /// The response headers arrived.
    Response(ResponseHeaders),
    /// The request failed without a response.
    Failed(NetworkFailure),
    /// The body ended, failed, or reached the end of the transfer.
    Body {
        /// The number of bytes that were consumed, including skipped ones.
        received: u64,
        /// Why the body was interrupted, if it was.
        failure: Option<NetworkFailure>,
    },
}

/// Why a request or a body was interrupted.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(rename_all = "camelCase")]
pub struct NetworkFailure {
    /// The host's description.
    pub message: String,
    /// Whether the server sent nothing for `Limits::stall_seconds`.
    pub is_timeout: bool,
}

/// The host's next action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum HttpAction {
    /// Cancel the open body, if there is one, and send a request.
    Fetch {
        /// The request.
        request: HttpRequest,
        /// The time to wait before sending it.
        delay_ms: u64,
    },
    /// Read the open or suspended body up to the end of the transfer.
    Read {
        /// The number of leading bytes to discard.
        skip_bytes: u64,
    },
    /// Download the start of the file into memory, and serve this and later ranges inside it from there.
    BufferPrefix {
        /// The number of bytes to download.
        length: u64,
    },
    /// The range has been read, or the file ends inside it.
    Done,
}
