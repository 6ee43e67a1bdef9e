//! The rules for reading a file over HTTP, as a state machine that performs no I/O.
//!
//! The host keeps one [`RemoteFile`] per URL and one [`Transfer`] per range. It passes each [`HttpEvent`] to
//! [`Transfer::handle_event`] and executes the returned [`HttpAction`], until that is [`HttpAction::Done`].
//!
//! Every request is a `GET` with at most `Range: bytes=a-b`, which is all that CORS allows without a preflight.

mod message;
mod remote_file;
mod response;
#[cfg(test)]
mod tests;
mod transfer;

pub use message::{CallerHeaders, HttpAction, HttpEvent, HttpRequest, NetworkFailure};
pub use remote_file::RemoteFile;
pub use response::{ResponseHeaders, create_status_error};
pub use transfer::Transfer;
