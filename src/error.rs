//! The one error type, which crosses to JavaScript as `TensorspanError`.

use std::fmt;

/// Defines [`Status`] and [`ErrorCode`] from one table, in which each status lists its specific codes.
macro_rules! define_error_codes {
    ($(#[doc = $status_doc:literal] $status:ident { $(#[doc = $code_doc:literal] $code:ident,)* })*) => {
        /// The category of an error, for programs to branch on.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        #[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
        pub enum Status {
            $(#[doc = $status_doc] $status,)*
        }

        /// The stable cause of an error. An error without a more specific cause has the code named after its status.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
        #[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
        #[non_exhaustive]
        pub enum ErrorCode {
            $(#[doc = $status_doc] $status, $(#[doc = $code_doc] $code,)*)*
        }

        impl ErrorCode {
            /// The status that every error with this code has.
            pub fn status(self) -> Status {
                match self {
                    $(Self::$status $(| Self::$code)* => Status::$status,)*
                }
            }
        }

        impl From<Status> for ErrorCode {
            fn from(status: Status) -> Self {
                match status {
                    $(Status::$status => Self::$status,)*
                }
            }
        }
    };
}

define_error_codes! {
    /// Corrupt data, a file of another kind, or an invalid argument.
    InvalidArgument {
        /// The file ends before data that it declares.
        TruncatedFile,
        /// The file's content violates its format.
        CorruptFile,
        /// The file is not in a format that the function reads.
        WrongFormat,
        /// A required input of a model was not provided.
        MissingInput,
        /// A tensor's rank or dimensions differ from the expected ones.
        ShapeMismatch,
        /// A tensor's dtype differs from the expected one.
        DtypeMismatch,
        /// A value cannot be represented in the requested dtype.
        ValueOutOfRange,
        /// The WGSL of a custom operator does not compile.
        InvalidShader,
        /// Writing the output would destroy data that only the input holds.
        OutputIsInput,
        /// A size breaks an assumption of the optimized graph. A run retries by itself, with `exact_zeros`.
        SpeculationFailed,
        /// The handle was disposed.
        Disposed,
    }
    /// Recognized, but not implemented.
    Unsupported {
        /// The model uses an operator or attribute that is not implemented.
        UnsupportedOperator,
        /// The file uses a codec that is not implemented, or that the host lacks.
        UnsupportedCodec,
        /// The host lacks an API that the call requires.
        UnsupportedHost,
    }
    /// Not possible now; more bytes or a retry may succeed.
    Unavailable {
        /// The provided prefix ends inside the header; `neededBytes` is the length to provide.
        MoreBytesNeeded,
        /// A request failed, or the server answered with a transient error, on every retry.
        NetworkError,
        /// A transfer made no progress for `limits.stallSeconds`.
        Timeout,
        /// The file was replaced between two reads.
        FileChanged,
        /// A wasm module could not be fetched or compiled, or is from another version.
        WasmLoadFailed,
    }
    /// No such file, URL or name.
    NotFound {
        /// A shard, split part or external data file of the model is absent.
        MissingSibling,
    }
    /// The host denied access.
    PermissionDenied {}
    /// A limit was exceeded, or memory ran out.
    ResourceExhausted {
        /// The input exceeds a documented limit.
        LimitExceeded,
        /// An allocation of wasm, host or GPU memory failed.
        OutOfMemory,
    }
    /// The GPU device was lost.
    DeviceLost {}
    /// A bug in this library.
    Internal {
        /// The wasm instance trapped. The next call gets a new instance.
        WasmCrashed,
    }
}

/// An error: its category and cause, and a message with the expected and the actual value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// The category of the error.
    pub status: Status,
    /// The stable cause, which is more specific than `status`.
    pub code: ErrorCode,
    /// The human-readable description. Its wording may change between versions.
    pub message: String,
    /// For [`ErrorCode::MoreBytesNeeded`]: the minimum prefix length with which a retry makes progress.
    pub needed_bytes: Option<u64>,
}

/// The result of anything fallible in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Creates an error from an [`ErrorCode`], or from a [`Status`] if there is no more specific cause.
    pub fn new(code: impl Into<ErrorCode>, message: impl Into<String>) -> Self {
        let code = code.into();
        Self { status: code.status(), code, message: message.into(), needed_bytes: None }
    }

    /// Prefixes the message with `context`: the file, node or tensor in which the error occurred.
    pub fn with_context(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// `error!(Code, "format", ...)` makes an [`Error`].
#[macro_export]
#[doc(hidden)]
macro_rules! error {
    ($code:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorCode::$code, format!($($message)+))
    };
}

/// `bail!(Code, "format", ...)` returns an [`Error`].
#[macro_export]
#[doc(hidden)]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+))
    };
}

/// `ensure!(condition, Code, "format", ...)` returns an [`Error`] unless the condition holds.
#[macro_export]
#[doc(hidden)]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            $crate::bail!($($error)+)
        }
    };
}
