//! Turns the bytes of generated tokens into text that splits no UTF-8 sequence and shows no part of a stop string.

use crate::{Result, ensure};

const MAX_STOP_COUNT: usize = 256;
const MAX_STOP_BYTES: usize = 1024;

/// The text of one completion.
pub struct TextStream {
    stops: Vec<String>,
    /// The start of a UTF-8 sequence whose end has not arrived.
    incomplete_bytes: Vec<u8>,
    text: String,
    /// The length of the prefix of `text` that has been returned. No stop string can start inside it.
    released_length: usize,
    is_stopped: bool,
}

impl TextStream {
    /// Creates a stream that ends before the first of `stops`.
    pub fn new(stops: Vec<String>) -> Result<Self> {
        let count = stops.len();
        ensure!(count <= MAX_STOP_COUNT, LimitExceeded, "expected at most {MAX_STOP_COUNT} stop strings, got {count}");
        for length in stops.iter().map(String::len) {
            ensure!(
                (1..=MAX_STOP_BYTES).contains(&length),
                InvalidArgument,
                "each stop string must have from 1 to {MAX_STOP_BYTES} bytes, got {length}"
            );
        }
        Ok(TextStream {
            stops,
            incomplete_bytes: Vec::new(),
            text: String::new(),
            released_length: 0,
            is_stopped: false,
        })
    }

    /// Whether the text has reached a stop string.
    pub fn is_stopped(&self) -> bool {
        self.is_stopped
    }

    /// Appends a token's bytes. Each invalid sequence becomes U+FFFD.
    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.incomplete_bytes.extend_from_slice(bytes);
        let tail = self.incomplete_bytes.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let is_tail_incomplete = std::str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        self.decode_bytes(self.incomplete_bytes.len() - if is_tail_incomplete { tail.len() } else { 0 });
    }

    /// Records a special token, which adds no text but ends the stream if its `spelling` is a stop string.
    pub fn push_special(&mut self, spelling: &[u8]) {
        self.is_stopped |= self.stops.iter().any(|stop| stop.as_bytes() == spelling);
    }

    fn decode_bytes(&mut self, length: usize) {
        // `String::from_utf8_lossy` would allocate for an invalid sequence.
        for chunk in self.incomplete_bytes[..length].utf8_chunks() {
            self.text.extend([chunk.valid(), if chunk.invalid().is_empty() { "" } else { "\u{FFFD}" }]);
        }
        self.incomplete_bytes.drain(..length);
        let pending = &self.text[self.released_length..];
        if let Some(offset) = self.stops.iter().filter_map(|stop| pending.find(stop)).min() {
            self.text.truncate(self.released_length + offset);
            self.incomplete_bytes.clear();
            self.is_stopped = true;
        }
    }

    /// Returns the text that has become final since the previous call. With `is_last`, that is all of it.
    pub fn release_text(&mut self, is_last: bool) -> &str {
        if is_last {
            self.decode_bytes(self.incomplete_bytes.len());
        }
        let pending = &self.text[self.released_length..];
        let may_start_stop = |&offset: &usize| self.stops.iter().any(|stop| stop.starts_with(&pending[offset..]));
        let held_offset = pending.char_indices().map(|(offset, _)| offset).find(may_start_stop).filter(|_| !is_last);
        let released = &pending[..held_offset.unwrap_or(pending.len())];
        self.released_length += released.len();
        released
    }

    /// The text so far.
    pub fn text(&self) -> &str {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_split_gives_the_lossy_text_before_the_first_stop() {
        let mut random = fastrand::Rng::with_seed(3);
        let fragments: [&[u8]; 7] = [b"a", b"b", b"ab", "é".as_bytes(), "😀".as_bytes(), b"\xf0\x9f", b"\x80"];
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..random.usize(..12)).flat_map(|_| fragments[random.usize(..7)]).copied().collect();
            let stop = ["aab", "é😀", "ba", "never"][random.usize(..4)];
            let whole = String::from_utf8_lossy(&bytes);
            let expected = whole.split(stop).next().unwrap();

            let mut stream = TextStream::new(vec![stop.into()]).unwrap();
            let mut actual = String::new();
            for token in bytes.chunks(random.usize(1..5)) {
                stream.push_bytes(token);
                if stream.is_stopped() {
                    break;
                }
                actual += stream.release_text(false);
            }
            actual += stream.release_text(true);
            assert_eq!((&actual[..], stream.text()), (expected, expected), "{bytes:?} before {stop:?}");
            assert_eq!(stream.is_stopped(), whole.contains(stop));
        }
    }

    #[test]
    fn text_is_held_only_while_it_may_start_a_stop() {
        let mut stream = TextStream::new(vec!["END".into()]).unwrap();
        stream.push_bytes(b"the EN");
        assert_eq!(stream.release_text(false), "the ");
        stream.push_bytes(b"V");
        assert_eq!(stream.release_text(false), "ENV");
    }
}
