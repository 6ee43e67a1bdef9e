//! The limits on input.

/// Nested input is traversed recursively, so no limit may allow a depth that overflows the stack.
pub(crate) const MAX_NESTING_DEPTH: u64 = 256;

macro_rules! define_limits {
    ($($(#[$doc:meta])+ $name:ident = $default:expr,)+) => {
        /// Input that exceeds one of these limits is rejected with `ResourceExhausted`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "bindings", derive(tsify::Tsify))]
        #[serde(rename_all = "camelCase")]
        pub struct Limits {
            $($(#[$doc])+ pub $name: u64,)+
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }
    };
}

define_limits! {
    /// Bytes of a file that is held entirely in memory, or of one archive member after inflation.
    file_bytes = 4 << 30,
    /// Bytes of one file's header, pickle, archive directory, JSON file, video index or ONNX graph without its weights.
    header_bytes = 256 << 20,
    /// Tensors in one checkpoint, or metadata keys in one GGUF file.
    tensors = 2_000_000,
    /// Shards or split parts in one checkpoint.
    files = 10_000,
    /// Nesting depth of arrays, containers, graphs and functions. A value above 256 is treated as 256.
    nesting = 64,
    /// Pixels of one image, as stored or as resized.
    pixels = 1 << 28,
    /// Samples of one clip of audio, over all its channels, as returned.
    samples = 1 << 30,
    /// Frames of one video track, or of one call that samples it.
    frames = 10_000_000,
    /// Pixels of one frame of video, as stored.
    frame_pixels = 8192 * 8192,
    /// Nodes and tensors of one graph, counting each call of a function and each unrolled iteration.
    nodes = 1_000_000,
    /// Iterations of one loop in a graph.
    iterations = 10_000_000,
    /// Iterations of a loop whose shapes change, or tensors in a sequence that a split creates.
    unrolled = 100_000,
    /// Computed values that a graph's structure depends on. Compile time is quadratic in their number.
    probes = 512,
    /// Retries of a request that fails without making progress.
    retries = 5,
    /// Seconds to wait for a server that sends nothing before retrying.
    stall_seconds = 60,
    /// The longest retry delay, in seconds, that a server may request.
    retry_after_seconds = 300,
}

impl Limits {
    /// Fails if `actual`, a number of `unit`, exceeds `limit`. `limit_name` is the limit's name in JavaScript.
    pub fn check(actual: u64, unit: &str, limit: u64, limit_name: &str) -> crate::Result<()> {
        crate::ensure!(
            actual <= limit,
            LimitExceeded,
            "{actual} {unit} exceed the limit of {limit}. Raise limits.{limit_name} if the file is trusted"
        );
        Ok(())
    }

    /// Fails if `depth`, a number of `unit`, exceeds [`Self::nesting`] or the maximum that the stack allows.
    pub fn check_nesting(&self, depth: u64, unit: &str) -> crate::Result<()> {
        crate::ensure!(
            depth <= MAX_NESTING_DEPTH,
            LimitExceeded,
            "{depth} {unit} exceed the maximum nesting depth of {MAX_NESTING_DEPTH}"
        );
        Limits::check(depth, unit, self.nesting, "nesting")
    }
}
